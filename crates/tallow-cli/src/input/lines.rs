//! The lines of a text stream, however it was saved: UTF-8 or UTF-16, with LF, CRLF or CR.

use std::io::{self, Read};

use tallow::{Error, ErrorKind, Result};

use super::encoding::Encoding;

const MAX_LINE_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;

pub struct Lines<R> {
    reader: R,
    encoding: Option<Encoding>,
    buffer: Vec<u8>,
    /// Where the next line starts in the buffer, and how far its end has been looked for.
    start: usize,
    scanned: usize,
    ended: bool,
    after_carriage_return: bool,
    number: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        let buffer = Vec::new();
        Self {
            reader,
            encoding: None,
            buffer,
            start: 0,
            scanned: 0,
            ended: false,
            after_carriage_return: false,
            number: 1,
        }
    }

    /// The next line that isn't blank, and its number. Unless `wait`, only one that has already arrived.
    pub fn read(&mut self, wait: bool) -> Result<Option<(usize, String)>> {
        let encoding = self.encoding()?;
        loop {
            let line_end = self.find_line_end(encoding);
            if self.scanned - self.start > MAX_LINE_BYTES {
                return Err(self.invalid(format!("longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)));
            }
            let (end, next) = match line_end {
                Some(end) => (end, end + encoding.unit_len()),
                None if self.ended && self.start < self.buffer.len() => {
                    (self.buffer.len(), self.buffer.len())
                }
                None if self.ended || !wait => return Ok(None),
                None => {
                    self.fill()?;
                    continue;
                }
            };
            let line = encoding.decode(&self.buffer[self.start..end]);
            let line = line.map_err(|cause| self.invalid(format!("{cause}; save the file as UTF-8")))?;
            let number = self.number;
            (self.start, self.scanned, self.number) = (next, next, number + 1);
            // Files that were joined have a byte-order mark on any line, and DOS ends one with Ctrl-Z.
            let line = line.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
            if !line.trim().is_empty() {
                return Ok(Some((number, line.to_owned())));
            }
        }
    }

    fn encoding(&mut self) -> Result<Encoding> {
        while self.encoding.is_none() && self.buffer.len() < 2 && !self.ended {
            self.fill()?;
        }
        Ok(*self.encoding.get_or_insert_with(|| Encoding::detect(&self.buffer)))
    }

    fn find_line_end(&mut self, encoding: Encoding) -> Option<usize> {
        const LF: u16 = b'\n' as u16;
        const CR: u16 = b'\r' as u16;
        loop {
            let next = self.scanned + encoding.unit_len();
            let unit = encoding.unit(self.buffer.get(self.scanned..next)?);
            match (std::mem::replace(&mut self.after_carriage_return, unit == CR), unit) {
                (true, LF) => self.start = next,
                (_, LF | CR) => return Some(self.scanned),
                _ => {}
            }
            self.scanned = next;
        }
    }

    fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..self.start);
        (self.start, self.scanned) = (0, self.scanned - self.start);
        let mut block = [0; READ_BYTES];
        match self.reader.read(&mut block) {
            Ok(0) => self.ended = true,
            Ok(count) => self.buffer.extend(&block[..count]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause.into()),
        }
        Ok(())
    }

    fn invalid(&self, cause: String) -> Error {
        Error::new(ErrorKind::InvalidInput, format!("line {}: {cause}", self.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes one at a time, as a slow pipe might.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn read_all(reader: impl Read) -> Result<Vec<(usize, String)>> {
        let mut lines = Lines::new(reader);
        std::iter::from_fn(|| lines.read(true).transpose()).collect()
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        // In UTF-16, Ċ and 上 each have a byte that is a line feed on its own.
        let clean = "a cat\n\n \t\n  Ċ café 上 🦀\nthe last line";
        let expected = [(1, "a cat".into()), (4, "  Ċ café 上 🦀".into()), (5, "the last line".into())];
        for ending in ["\n", "\r\n", "\r"] {
            for (mark, tail) in [("", ""), ("\u{feff}", ending), ("", "\n\u{1a}")] {
                let text = format!("{mark}{}{tail}", clean.replace('\n', ending));
                for bytes in [utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes), text.into()] {
                    assert_eq!(read_all(bytes.as_slice()).unwrap(), expected, "{bytes:?}");
                    assert_eq!(read_all(Trickle(&bytes)).unwrap(), expected, "{bytes:?}");
                }
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        let cases: [(&[u8], &str); 5] = [
            (b"fine\r\n\r\ncaf\xe9\r\n", "line 3: byte 0xE9 isn't valid UTF-8"),
            (b"fine\nbinary\0data", "line 2: a NUL character"),
            (b"\xff\xfea\0\n\0\x3e\xd8\n\0", "line 2: half of a UTF-16 character"),
            (b"\xff\xfea\0\n\0b", "line 2: half of a UTF-16 character"),
            (b"\xff\xfe\0\0a\0\0\0", "line 1: a NUL character"),
        ];
        for (bytes, message) in cases {
            let error = read_all(bytes).unwrap_err();
            assert!(error.message().starts_with(message), "{error}");
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = read_all(b"fine\n".chain(io::repeat(b'a'))).unwrap_err();
        assert_eq!(error.message(), "line 2: longer than the limit of 16 MiB");
    }

    #[test]
    fn memory_stays_flat() {
        let text = "a line of text\n".repeat(50_000);
        let mut lines = Lines::new(text.as_bytes());
        assert_eq!(std::iter::from_fn(|| lines.read(true).unwrap()).count(), 50_000);
        assert!(lines.buffer.capacity() <= 2 * READ_BYTES);
    }
}
