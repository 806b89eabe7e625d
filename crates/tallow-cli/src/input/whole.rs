//! All of a file or of standard input as one text, however it was saved.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use tallow::{Error, ErrorKind, Result};

use super::encoding::Encoding;
use crate::output::note;

const MAX_BYTES: usize = 16 << 20;

pub fn read_file(path: &Path) -> Result<String> {
    File::open(path).map_err(Error::from).and_then(read).map_err(|error| error.context(path.display()))
}

pub fn read_standard_input() -> Result<String> {
    if io::stdin().is_terminal() {
        note("reading the text; Ctrl-D ends");
    }
    read(io::stdin()).map_err(|error| error.context("standard input"))
}

/// The text with line feeds for its line endings, and none at its end.
fn read(reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let text = match bytes.len() {
        ..=MAX_BYTES => {
            Encoding::detect(&bytes).decode(&bytes).map_err(|cause| cause + "; save the file as UTF-8")
        }
        _ => Err(format!("longer than the limit of {} MiB", MAX_BYTES >> 20)),
    };
    let text = text.map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))?;
    // DOS ends a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n', '\u{1a}']);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
