//! What the parsers share: a cursor over untrusted bytes, the limits, and the words of a refusal.

use std::fmt::Display;

use tallow_core::{Error, ErrorKind, Result};

/// The most bytes that may describe a file's tensors and metadata.
pub(crate) const HEADER_LIMIT: usize = 100_000_000;
/// How deep values may lie inside one another.
pub(crate) const NESTING_LIMIT: usize = 100;
/// The most axes that a tensor has.
pub(crate) const AXES_LIMIT: usize = 64;

/// Reads a header from the front. It never allocates, so a length that lies costs nothing.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Fails unless `count` things of `size` bytes can still follow.
    pub fn expect(&self, count: u64, size: usize) -> Result<usize> {
        let end = self.position as u128 + u128::from(count) * size as u128;
        if end > self.bytes.len() as u128 {
            Err(past_the_end())
        } else if end > HEADER_LIMIT as u128 {
            Err(over_header_limit())
        } else {
            Ok(count as usize)
        }
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let start = self.position;
        self.position += self.expect(length, 1)?;
        Ok(&self.bytes[start..self.position])
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N as u64)?.as_chunks().0[0])
    }

    /// A little-endian number of up to 8 bytes.
    pub fn unsigned(&mut self, size: u64) -> Result<u64> {
        Ok(self.take(size)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// As many bytes as the number of `size` bytes before them says.
    pub fn counted(&mut self, size: u64) -> Result<&'a [u8]> {
        let length = self.unsigned(size)?;
        self.take(length)
    }

    /// The bytes up to the next line feed, which is skipped.
    pub fn line(&mut self) -> Result<&'a [u8]> {
        let length =
            self.bytes[self.position..].iter().take(HEADER_LIMIT).take_while(|&&byte| byte != b'\n').count();
        Ok(&self.take(length as u64 + 1)?[..length])
    }
}

/// The bytes that a shape takes at `size` bytes an element, unless that overflows.
pub(crate) fn bytes_of(shape: &[usize], size: usize) -> Option<usize> {
    shape.iter().try_fold(size, |bytes, &count| bytes.checked_mul(count))
}

pub(crate) fn damaged(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Format, cause)
}

pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{what} isn't supported"))
}

pub(crate) fn past_the_end() -> Error {
    damaged("the header promises more than the file holds; was it cut off?")
}

pub(crate) fn over_header_limit() -> Error {
    damaged(format!("the header is over the limit of {} MB", HEADER_LIMIT / 1_000_000))
}

pub(crate) fn over_nesting_limit() -> Error {
    damaged(format!("values are nested deeper than the limit of {NESTING_LIMIT}"))
}

/// A name from a file, as a message shows it: short, and unable to steer a terminal.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", format!("{name:.200}").replace(char::is_control, "\u{fffd}"))
}

/// Says which tensor an error is about.
pub(crate) fn in_tensor(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("tensor {}", quoted(name)))
}
