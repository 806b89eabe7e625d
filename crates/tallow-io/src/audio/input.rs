//! Files and streams behind one type, and the choice of a decoder by their first bytes.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use symphonia::core::io::{MediaSource, ReadOnlySource};
use tallow_core::Result;

use super::codecs::Decoded;
use super::{Source, damaged, mp4, wav};

pub(super) type Input<'a> = Box<dyn MediaSource + 'a>;

/// An input that can't seek.
pub(super) fn stream<'a>(reader: impl Read + Send + 'a) -> Input<'a> {
    Box::new(ReadOnlySource::new(Exclusive(Mutex::new(reader))))
}

pub(super) fn decoder<'a>(mut input: Input<'a>) -> Result<Box<dyn Source + 'a>> {
    let head = read_up_to(&mut input, 12)?;
    if head.is_empty() {
        return Err(damaged("the file is empty"));
    }
    let is_mp4 = head.get(4..8) == Some(b"ftyp");
    if wav::is_wav(&head) {
        return wav::decoder(&head, input);
    } else if input.is_seekable() {
        input.rewind()?;
    } else if is_mp4 {
        input = spooled(Cursor::new(head).chain(input))?;
    } else {
        input = stream(Cursor::new(head).chain(input));
    }
    let outline = if is_mp4 { mp4::outline(&mut input)? } else { Default::default() };
    // Symphonia refuses packets that overrun a file's end, but reads those of a stream as far as they go.
    let input = if outline.is_cut_short { stream(input) } else { input };
    Ok(Box::new(Decoded::new(input, outline.edit)?))
}

/// The next `count` bytes, or as many as are left.
pub(super) fn read_up_to(reader: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 16) as usize);
    reader.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn spooled<'a>(mut reader: impl Read) -> Result<Input<'a>> {
    let copy = tempfile::tempfile().and_then(|mut file| {
        io::copy(&mut reader, &mut file)?;
        file.seek(SeekFrom::Start(0)).map(|_| file)
    });
    Ok(Box::new(
        copy.map_err(|cause| tallow_core::Error::from(cause).context("copying to a temporary file"))?,
    ))
}

/// Makes any reader `Sync`, as the decoders ask. It is never locked.
struct Exclusive<R>(Mutex<R>);

impl<R: Read> Read for Exclusive<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).read(buffer)
    }
}
