//! Results on standard output, and everything else on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tallow::Error;

use crate::ranks;

/// Why a command ended early.
pub enum Stop {
    /// Whoever read the results has seen enough.
    ClosedPipe,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Results(BufWriter<Box<dyn Write>>);

impl Results {
    pub fn new() -> Self {
        Self(BufWriter::new(if ranks::is_silent() {
            Box::new(io::sink())
        } else {
            Box::new(io::stdout().lock())
        }))
    }

    pub fn line(&mut self, text: impl Display) -> Result<(), Stop> {
        writeln!(self.0, "{text}").map_err(write_failed)
    }

    /// Writes `text` through to the reader at once.
    pub fn piece(&mut self, text: impl Display) -> Result<(), Stop> {
        write!(self.0, "{text}").map_err(write_failed).and_then(|()| self.flush())
    }

    pub fn json_line(&mut self, value: &impl Serialize) -> Result<(), Stop> {
        serde_json::to_writer(&mut self.0, value).map_err(|cause| write_failed(cause.into()))?;
        self.line("")
    }

    pub fn flush(&mut self) -> Result<(), Stop> {
        self.0.flush().map_err(write_failed)
    }
}

fn write_failed(cause: io::Error) -> Stop {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Stop::ClosedPipe,
        _ => Error::from(cause).context("standard output").into(),
    }
}

/// Tells the user something, which may quote a file or its name. Unlike `eprintln!`, this survives a closed
/// standard error.
pub fn note(message: impl Display) {
    if !ranks::is_silent() {
        let _ = writeln!(io::stderr(), "{}", harmless(&message.to_string()));
    }
}

pub fn report(error: &Error) {
    note(format_args!("error: {}", error.message()));
}

/// The text with pictures for the control characters that a terminal would obey.
pub fn harmless(text: &str) -> String {
    let picture = |character: char| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        '\0'..'\x20' => char::from_u32(0x2400 + u32::from(character)),
        _ if character.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    };
    text.chars().filter_map(picture).collect()
}

/// Warns of texts that were cut: the first few one by one, and the rest as a count when dropped.
pub struct CutWarnings {
    max_length: usize,
    count: usize,
}

impl CutWarnings {
    const LISTED: usize = 10;

    pub fn new(max_length: usize) -> Self {
        Self { max_length, count: 0 }
    }

    pub fn add(&mut self, place: impl Display) {
        self.count += 1;
        if self.count <= Self::LISTED {
            note(format_args!("warning: {place}: truncated to the model's {} tokens", self.max_length));
        }
    }
}

impl Drop for CutWarnings {
    fn drop(&mut self) {
        if self.count > Self::LISTED {
            note(format_args!("warning: {} texts were truncated in all", self.count));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_no_escape_sequences() {
        assert_eq!(super::harmless("é\t\x1b[2J\u{9b}\x07\r\n"), "é\t␛[2J\u{fffd}␇\n");
    }
}
