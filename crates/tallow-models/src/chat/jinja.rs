//! Jinja as transformers sets it up.

use std::fmt::Write as _;
use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Value};
use serde_json::Map;
use tallow_core::{Error, ErrorKind, Result};

use super::tojson::tojson;
use crate::errors::invalid;

/// Published templates take up to a few hundred steps for a message.
const MAX_STEPS: u64 = 10_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Marks an error as the template's own complaint about the messages.
#[derive(Debug)]
struct Raised;

impl std::fmt::Display for Raised {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("raised by the template")
    }
}

impl std::error::Error for Raised {}

pub(super) fn render(source: &str, variables: &Map<String, serde_json::Value>) -> Result<String> {
    // Jinja reads every kind of line ending as a line feed.
    let source = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
    let environment = environment().map_err(explain)?;
    let template = environment.template_from_str(&source).map_err(explain)?;
    let mut text = LimitedText(Vec::new());
    template.render_captured_to(Value::from(Serde(variables)), &mut text).map_err(explain)?;
    Ok(String::from_utf8_lossy(&text.0).into_owned())
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", tojson);
    environment.add_function("raise_exception", |message: String| -> Result<(), _> {
        Err(invalid_operation(message).with_source(Raised))
    });
    environment.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", chrono::Local::now().format(format));
        written.map(|()| text).map_err(|_| invalid_operation(format!("{format:?} isn't a date format")))
    });
    // In Python none can't be iterated over, and whatever has a length and items is a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map)
    });
    Ok(environment)
}

/// Makes plain blocks of `{% generation %}` and `{% endgeneration %}`, which only mark the answers for training.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |part: &str| {
        let tag = &part[..part.find("%}")?];
        let (old, new) = match tag.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+') {
            name @ "generation" => (name, "with"),
            name @ "endgeneration" => (name, "endwith"),
            _ => return None,
        };
        Some(part.replacen(old, new, 1))
    };
    source.split_inclusive("{%").map(|part| rewrite(part).unwrap_or_else(|| part.to_owned())).collect()
}

pub(super) fn invalid_operation(cause: String) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause)
}

fn explain(error: minijinja::Error) -> Error {
    if std::error::Error::source(&error).is_some_and(|source| source.is::<Raised>()) {
        return invalid(error.detail().unwrap_or_default());
    }
    let cause = match (error.kind(), error.detail()) {
        (minijinja::ErrorKind::OutOfFuel, _) => format!("still running after {MAX_STEPS} steps"),
        (minijinja::ErrorKind::WriteFailure, _) => format!("over {} MiB of text", MAX_TEXT_BYTES >> 20),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    let place = error.line().map(|line| format!("line {line}: ")).unwrap_or_default();
    Error::new(ErrorKind::Format, place + &cause)
}

struct LimitedText(Vec<u8>);

impl io::Write for LimitedText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
