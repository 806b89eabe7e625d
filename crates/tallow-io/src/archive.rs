//! Zip archives, which hold both `.npz` files and PyTorch's checkpoints.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tallow_core::{Error, ErrorKind, Result};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::FileBytes;
use crate::parse::{damaged, quoted, unsupported};

/// How the record at the end of an archive starts. A comment of up to 64 KB may follow it.
pub(crate) const END_MARK: &[u8] = b"PK\x05\x06";
const END_LENGTH: usize = 22;
const END_REACH: usize = END_LENGTH + u16::MAX as usize;

/// Deflate can't turn a byte into more than this many.
const MOST_INFLATION: u64 = 1032;

pub(crate) struct Archive<'a> {
    file: &'a FileBytes,
    zip: ZipArchive<io::Cursor<&'a [u8]>>,
}

impl<'a> Archive<'a> {
    /// Reads the directory alone.
    pub fn open(file: &'a FileBytes) -> Result<Self> {
        // The library would search all of a file that has no end.
        if !file[file.len().saturating_sub(END_REACH)..]
            .windows(END_LENGTH)
            .any(|bytes| bytes.starts_with(END_MARK))
        {
            return Err(damaged("the zip archive has no directory at its end; was it cut off?"));
        }
        let zip = ZipArchive::new(io::Cursor::new(&**file)).map_err(explain)?;
        if zip.has_duplicate_names() {
            return Err(damaged("the zip archive has two members of one name"));
        }
        Ok(Self { file, zip })
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.zip.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned())
    }

    /// Every member by name, checked against its checksum. Those that aren't compressed stay mapped.
    pub fn members(mut self) -> Result<BTreeMap<String, FileBytes>> {
        let (mut stored, mut has_checksums) = (0u64, false);
        for index in 0..self.zip.len() {
            let member = self.zip.by_index_data(index).map_err(explain)?;
            stored = stored.saturating_add(member.compressed_size());
            // PyTorch can be told to leave every checksum at zero.
            has_checksums |= member.crc32() != 0;
        }
        // This also keeps members that overlap from multiplying the work.
        if stored > self.file.len() as u64 {
            return Err(damaged("the zip directory promises more than the file holds"));
        }
        let names: Vec<_> = self.names().collect();
        let read = |(index, name): (usize, String)| {
            let member = self.member(index, has_checksums).map_err(|error| error.context(quoted(&name)))?;
            Ok((name, member))
        };
        names.into_iter().enumerate().map(read).collect()
    }

    fn member(&mut self, index: usize, has_checksum: bool) -> Result<FileBytes> {
        let member = self.zip.by_index(index).map_err(explain)?;
        let (size, checksum, start) =
            (member.size(), member.crc32(), member.data_start().unwrap_or(u64::MAX));
        let is_stored = member.compression() == CompressionMethod::Stored;
        let end = start.saturating_add(member.compressed_size());
        let most = member.compressed_size().saturating_mul(if is_stored { 1 } else { MOST_INFLATION });
        if end > self.file.len() as u64 || size > most {
            return Err(damaged("the zip directory promises more than the file holds"));
        }
        let content = if is_stored {
            self.file.part(start as usize..end as usize)
        } else {
            // The vector grows with what really arrives, whatever size was promised.
            let mut inflated = Vec::new();
            member.take(size).read_to_end(&mut inflated).map_err(|cause| explain(cause.into()))?;
            FileBytes::new(self.file.name(), inflated)
        };
        if content.len() as u64 != size || (has_checksum && content.checksum() != checksum) {
            return Err(damaged("the CRC-32 checksum doesn't match the content; the file is damaged"));
        }
        Ok(content)
    }
}

fn explain(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) if cause.kind() == io::ErrorKind::OutOfMemory => {
            Error::new(ErrorKind::OutOfMemory, "there isn't enough memory to decompress it")
        }
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            unsupported(format_args!("this kind of zip archive ({cause})"))
        }
        ZipError::Io(cause) => damaged(format!("damaged zip archive: {cause}")),
        _ => damaged(format!("damaged zip archive: {cause}")),
    }
}
