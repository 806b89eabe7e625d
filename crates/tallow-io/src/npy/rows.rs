//! Writing a matrix as it is computed.

use std::io::{Seek, Write};
use std::path::Path;

use tallow_core::{DType, Error, ErrorKind, Result};

use super::Header;
use crate::AtomicFile;

/// Writes an f32 matrix as `.npy` row by row, in constant memory.
///
/// The file appears when [`finish`](Self::finish) is called, and not otherwise.
#[derive(Debug)]
pub struct NpyWriter {
    file: AtomicFile,
    rows: usize,
    columns: usize,
}

impl NpyWriter {
    /// Starts a matrix whose rows have `columns` values.
    pub fn create(path: impl AsRef<Path>, columns: usize) -> Result<Self> {
        let mut writer = Self { file: AtomicFile::create(path)?, rows: 0, columns };
        writer.write_header()?;
        Ok(writer)
    }

    /// Appends a row.
    pub fn push(&mut self, row: &[f32]) -> Result<()> {
        if row.len() != self.columns {
            let cause = format!("a row of {} values in a matrix of {} columns", row.len(), self.columns);
            return Err(Error::new(ErrorKind::Shape, cause).context(self.file.path().display()));
        }
        self.rows += 1;
        let written = row.iter().try_for_each(|value| self.file.write_all(&value.to_le_bytes()));
        written.map_err(|cause| Error::io(self.file.path(), cause))
    }

    /// Records the number of rows and puts the file in place.
    pub fn finish(mut self) -> Result<()> {
        self.write_header()?;
        self.file.commit()
    }

    fn write_header(&mut self) -> Result<()> {
        let header = Header::new(DType::F32, vec![self.rows, self.columns]).to_bytes()?;
        let written = self.file.rewind().and_then(|()| self.file.write_all(&header));
        written.map_err(|cause| Error::io(self.file.path(), cause))
    }
}
