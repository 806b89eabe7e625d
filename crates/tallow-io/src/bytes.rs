//! The content of a file, mapped or in memory, which tensors can share.

use std::fmt;
use std::fs::{self, File};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use tallow_core::internal::{SharedBytes, tensor_from_shared};
use tallow_core::{DType, Error, ErrorKind, Result, Tensor};

/// The bytes of one file, with a name for messages. Clones share them.
#[derive(Clone)]
pub struct FileBytes {
    name: String,
    owner: Arc<dyn SharedBytes>,
    /// All of the owner's bytes, except in a member of an archive.
    range: Range<usize>,
}

impl FileBytes {
    /// Maps the file at `path`. It may be replaced or deleted afterwards, but not rewritten in place.
    #[allow(unsafe_code)]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |cause| Error::io(path, cause);
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Error::new(ErrorKind::InvalidInput, "not a regular file").context(path.display()));
        }
        let file = File::open(path).map_err(failed)?;
        // SAFETY: the mapping is read-only, and Tallow and the hub's clients replace files by renaming,
        // which leaves it intact. Other writers are ruled out by this function's contract.
        let mapping = unsafe { Mmap::map(&file) }.map_err(failed)?;
        Ok(Self::owned_by(path.display().to_string(), Arc::new(Mapped(mapping))))
    }

    /// Wraps bytes that are already in memory, such as those of `include_bytes!`, without copying them.
    pub fn new(name: impl Into<String>, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::owned_by(name.into(), Arc::new(InMemory(bytes)))
    }

    fn owned_by(name: String, owner: Arc<dyn SharedBytes>) -> Self {
        Self { name, range: 0..owner.bytes().len(), owner }
    }

    /// The file's path, or the name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The content as UTF-8 text, without a byte-order mark.
    pub fn text(&self) -> Result<&str> {
        self.refuse_stand_in()?;
        let text = str::from_utf8(self).map_err(|cause| {
            let line = 1 + self[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            self.damaged(format!("line {line} isn't UTF-8 text"))
        })?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    /// Some of the bytes, which the caller has checked are there.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self { range: self.range.start + range.start..self.range.start + range.end, ..self.clone() }
    }

    /// The bytes as a tensor, which shares them if they are aligned.
    pub(crate) fn tensor(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        tensor_from_shared(self.owner.clone(), self.range.clone(), dtype, shape)
    }

    /// Like [`tensor`](Self::tensor), for elements of either byte order.
    pub(crate) fn elements(&self, dtype: DType, shape: &[usize], is_big_endian: bool) -> Result<Tensor> {
        if !is_big_endian {
            return self.tensor(dtype, shape);
        }
        let (mut swapped, word) =
            (self.to_vec(), if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() });
        swapped.chunks_mut(word).for_each(<[u8]>::reverse);
        self.owner.release(self.range.clone());
        Self::new(self.name(), swapped).tensor(dtype, shape)
    }

    /// The CRC-32. Mapped pages are given back as it goes, so checking a file doesn't load it.
    pub(crate) fn checksum(&self) -> u32 {
        const PIECE: usize = 16 << 20;
        let mut sum = crc32fast::Hasher::new();
        for (start, piece) in self.range.clone().step_by(PIECE).zip(self.chunks(PIECE)) {
            sum.update(piece);
            self.owner.release(start..start + piece.len());
        }
        sum.finalize()
    }

    /// Names the things that are commonly saved in the place of the file that was wanted.
    pub(crate) fn refuse_stand_in(&self) -> Result<()> {
        let start = &self[..self.len().min(1024)];
        let start =
            start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
        let tags = ["<!doctype html", "<html", "<head>", "<body>", "<?xml ", "<!-- "];
        let cause = if self.is_empty() {
            "the file is empty"
        } else if start.starts_with(b"version https://git-lfs") {
            "this is a Git LFS pointer, not the file itself; run `git lfs pull`"
        } else if tags.iter().any(|tag| start.starts_with(tag.as_bytes())) {
            "this is a web page (HTML), not the file itself; download it again"
        } else {
            return Ok(());
        };
        Err(self.damaged(cause))
    }

    pub(crate) fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Format, format!("{}: {cause}", self.name))
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner.bytes()[self.range.clone()]
    }
}

impl fmt::Debug for FileBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.name, self.len())
    }
}

struct InMemory<T>(T);

impl<T: AsRef<[u8]> + Send + Sync + 'static> SharedBytes for InMemory<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }
}

struct Mapped(Mmap);

impl SharedBytes for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    #[allow(unsafe_code)]
    fn release(&self, range: Range<usize>) {
        if self.0.get(range.clone()).is_some_and(|bytes| !bytes.is_empty()) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range lies in a read-only mapping of a file, so a dropped page is read again
            // with the same content. A refusal only leaves the pages resident.
            let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_pages_stay_readable() {
        let content: Vec<u8> = (0..50_000u32).map(|i| (i % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &content).unwrap();
        let bytes = FileBytes::open(&file).unwrap();
        assert_eq!(*bytes, content);
        for range in [100..30_000, 0..0, 40_000..60_000] {
            bytes.owner.release(range);
        }
        assert_eq!(*bytes, content);
    }
}
