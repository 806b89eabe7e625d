//! The images or recordings that a command works on, each a file or standard input.

use std::io::{self, IsTerminal, Stdin};
use std::path::Path;

use tallow::{Error, ErrorKind, Result};

use crate::output::report;

/// Standard input, if `path` stands for it. Nobody can type the `content` that it should have.
pub fn piped(path: &Path, content: &str) -> Result<Option<Stdin>> {
    match (path == Path::new("-")).then(io::stdin) {
        Some(input) if input.is_terminal() => {
            let cause = format!("standard input is a terminal; pipe {content} into it");
            Err(Error::new(ErrorKind::InvalidInput, cause))
        }
        input => Ok(input),
    }
}

/// The files that failed. One among several is reported at once, and the rest still run.
pub struct Failures {
    count: usize,
    files: usize,
}

impl Failures {
    pub fn among(files: usize) -> Self {
        Self { count: 0, files }
    }

    /// Gives the error back if its file is the only one.
    pub fn add(&mut self, error: Error) -> Result<()> {
        if self.files == 1 {
            return Err(error);
        }
        report(&error);
        self.count += 1;
        Ok(())
    }

    /// Fails if any file did, with their count before `summary`.
    pub fn finish(self, summary: &str) -> Result<()> {
        match self.count {
            0 => Ok(()),
            count => Err(Error::new(ErrorKind::InvalidInput, format!("{count} of {} {summary}", self.files))),
        }
    }
}
