//! Reading an image's file, and telling its format from its content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tallow_core::{Error, ErrorKind, Result};

use super::Image;
use super::formats::{self, Decoder};
use crate::parse::damaged;

const FILE_LIMIT: u64 = 1 << 30;
/// Enough of a file to tell what it is.
const START: usize = 1024;

impl Image {
    /// Reads a JPEG, PNG or WebP file, whatever its name ends in. The path may be a pipe's.
    ///
    /// The image is turned as its EXIF data says, and what is transparent is laid over white. Of an animation,
    /// this is the first frame. A file over 1 GiB, 200 million pixels or a million along a side is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let open = || {
            let file = File::open(&path)?;
            expect_within_limit(file.metadata()?.len())?;
            Self::read(file)
        };
        open().map_err(|error| error.context(path.as_ref().display()))
    }

    /// Like [`open`](Self::open), for a stream, which is read to its end.
    pub fn read(stream: impl Read) -> Result<Self> {
        let (mut stream, mut bytes) = (stream.take(FILE_LIMIT + 1), Vec::new());
        stream.by_ref().take(START as u64).read_to_end(&mut bytes)?;
        decoder_for(&bytes)?;
        stream.read_to_end(&mut bytes)?;
        Self::decode(&bytes)
    }

    /// Like [`open`](Self::open), for a file's content.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        expect_within_limit(bytes.len() as u64)?;
        decoder_for(&bytes[..bytes.len().min(START)])?(bytes)
    }
}

fn expect_within_limit(length: u64) -> Result<()> {
    if length > FILE_LIMIT {
        let cause = format!("the file is over the limit of {} GiB for an image", FILE_LIMIT >> 30);
        return Err(Error::new(ErrorKind::InvalidInput, cause));
    }
    Ok(())
}

fn decoder_for(start: &[u8]) -> Result<Decoder> {
    let has = |place: usize, mark: &[u8]| start.get(place..).is_some_and(|rest| rest.starts_with(mark));
    let mentions = |word: &[u8]| start.windows(word.len()).any(|here| here.eq_ignore_ascii_case(word));
    let other = match start {
        [0xff, 0xd8, 0xff, ..] => return Ok(formats::jpeg),
        _ if has(0, b"\x89PNG") => return Ok(formats::png),
        _ if has(0, b"RIFF") && has(8, b"WEBP") => return Ok(formats::webp),
        [] => return Err(damaged("the file is empty")),
        _ if has(0, b"version https://git-lfs") => {
            return Err(damaged("this is a Git LFS pointer, not the image itself; run `git lfs pull`"));
        }
        _ if mentions(b"<html") || mentions(b"<!doctype html") => {
            return Err(damaged("this is a web page (HTML), not the image itself"));
        }
        _ if has(0, b"GIF8") => "GIF",
        _ if has(0, b"BM") && has(15, &[0; 3]) => "BMP",
        _ if has(0, b"II*\0") || has(0, b"MM\0*") => "TIFF",
        _ if has(4, b"ftypavi") => "AVIF",
        _ if has(4, b"ftyphe") || has(4, b"ftypmif1") => "HEIC",
        _ if has(0, b"\xff\x0a") || has(4, b"JXL ") => "JPEG XL",
        _ if has(0, b"%PDF") => "PDF",
        _ if mentions(b"<svg") => "SVG",
        _ => return Err(damaged("this isn't a JPEG, PNG or WebP image")),
    };
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("{other} isn't supported; convert it to JPEG, PNG or WebP"),
    ))
}
