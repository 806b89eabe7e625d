//! A file for `ZipWriter`, which prints to standard error if it is dropped and can't finish its archive.

use std::cell::OnceCell;
use std::io::{self, Seek, SeekFrom, Write};

use crate::AtomicFile;

/// Notes the first failure instead of returning it, and from then on only keeps count of its position.
pub(super) struct Deferring<'a> {
    file: &'a mut AtomicFile,
    failure: &'a OnceCell<io::Error>,
    position: u64,
    end: u64,
}

impl<'a> Deferring<'a> {
    /// `file` is empty.
    pub fn new(file: &'a mut AtomicFile, failure: &'a OnceCell<io::Error>) -> Self {
        Self { file, failure, position: 0, end: 0 }
    }

    fn attempt(&mut self, action: impl FnOnce(&mut AtomicFile) -> io::Result<()>) {
        if self.failure.get().is_none()
            && let Err(cause) = action(self.file)
        {
            self.failure.get_or_init(|| cause);
        }
    }
}

impl Write for Deferring<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|file| file.write_all(bytes));
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(AtomicFile::flush);
        Ok(())
    }
}

impl Seek for Deferring<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.attempt(|file| file.seek(to).map(drop));
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
