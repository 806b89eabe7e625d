//! The texts that a command works on: its arguments, then the lines of a file or of standard input.

mod encoding;
mod lines;
mod media;
mod object;
mod whole;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::{iter, vec};

use clap::Args;
use tallow::{Error, ErrorKind, Result};

use crate::output::note;
pub use lines::Lines;
pub use media::{Failures, piped};
use object::Fields;
pub use whole::{read_file, read_standard_input};

/// A batch ends at whichever comes first. Both keep memory flat.
const BATCH_TEXTS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct InputOptions {
    /// Read a text from each line that isn't blank; - is standard input, the default without TEXT
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The texts
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
}

impl InputOptions {
    pub fn open(self) -> Result<Inputs> {
        let standard_input = Path::new("-");
        let path = self.file.as_deref().or(self.texts.is_empty().then_some(standard_input));
        let (name, reader, may_stall): (_, Box<dyn Read>, _) = match path {
            None => (String::new(), Box::new(io::empty()), false),
            Some(path) if path == standard_input => {
                if io::stdin().is_terminal() {
                    note("reading one text a line; Ctrl-D ends");
                }
                ("standard input".into(), Box::new(io::stdin()), !Path::new("/dev/stdin").is_file())
            }
            Some(path) => {
                let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
                (path.display().to_string(), Box::new(file), !path.is_file())
            }
        };
        let arguments = (1..).zip(self.texts);
        Ok(Inputs {
            arguments,
            name,
            lines: Lines::new(reader),
            may_stall,
            are_objects: false,
            count: 0,
            failure: None,
        })
    }

    pub fn refuse_to_overwrite(&self, output: &Path) -> Result<()> {
        let input = self.file.as_ref().and_then(|file| fs::canonicalize(file).ok());
        if input.is_some() && input == fs::canonicalize(output).ok() {
            let cause = "the output would overwrite the input";
            return Err(Error::new(ErrorKind::InvalidInput, cause).context(output.display()));
        }
        Ok(())
    }
}

pub struct Input {
    pub text: String,
    /// The JSON object that held the text; empty for a plain text.
    pub fields: Fields,
    /// Where the text came from, for messages.
    pub place: String,
}

impl AsRef<str> for Input {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

pub struct Inputs {
    arguments: iter::Zip<std::ops::RangeFrom<usize>, vec::IntoIter<String>>,
    name: String,
    lines: Lines<Box<dyn Read>>,
    /// Whether the lines come from a pipe or a terminal, whose writer may be waiting for our answer.
    may_stall: bool,
    are_objects: bool,
    count: usize,
    /// Held back until the inputs before it have had their results.
    failure: Option<Error>,
}

impl Inputs {
    pub fn json_objects(self, are_objects: bool) -> Self {
        Self { are_objects, ..self }
    }

    /// The next few inputs. Once it has one, it doesn't wait for more to be written.
    pub fn next_batch(&mut self) -> Result<Option<Vec<Input>>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while self.failure.is_none() && batch.len() < BATCH_TEXTS && bytes < BATCH_BYTES {
            match self.read(batch.is_empty() || !self.may_stall) {
                Ok(Some(input)) => {
                    bytes +=
                        input.text.len() + input.fields.iter().map(|(_, raw)| raw.get().len()).sum::<usize>();
                    batch.push(input);
                }
                Ok(None) => break,
                Err(error) => self.failure = Some(error),
            }
        }
        if batch.is_empty() { self.failure.take().map_or(Ok(None), Err) } else { Ok(Some(batch)) }
    }

    fn read(&mut self, wait: bool) -> Result<Option<Input>> {
        let (text, place) = match self.arguments.next() {
            Some((number, text)) => (text, format!("text {number}")),
            None => match self.lines.read(wait).map_err(|error| error.context(&self.name))? {
                Some((number, text)) => (text, format!("{}: line {number}", self.name)),
                None if self.count == 0 => {
                    note(format_args!("warning: {} has no text", self.name));
                    return Ok(None);
                }
                None => return Ok(None),
            },
        };
        self.count += 1;
        let (text, fields) = match self.are_objects {
            true => object::parse(&text).map_err(|error| error.context(&place))?,
            false => (text, Fields::new()),
        };
        Ok(Some(Input { text, fields, place }))
    }
}

impl Iterator for Inputs {
    type Item = Result<Input>;

    fn next(&mut self) -> Option<Result<Input>> {
        self.read(true).transpose()
    }
}
