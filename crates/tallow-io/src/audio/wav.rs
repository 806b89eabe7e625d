//! WAV files.
//!
//! Symphonia's reader takes neither RF64, nor big-endian files, nor the lengths of zero that recorders leave, nor
//! more channels than it has names for. So the container and plain samples are read here, and it gets the rest.

use std::io::{self, BufReader, Cursor, Read, Take};

use tallow_core::Result;

use super::codecs::Decoded;
use super::input::{Input, read_up_to, stream};
use super::{BLOCK, Source, damaged, mixed, unsupported};

const MAX_CHANNELS: usize = 1024;
/// More than any `fmt ` or `ds64` chunk needs.
const MAX_HEADER: u64 = 1 << 16;

const INTEGERS: u64 = 1;
const FLOATS: u64 = 3;
/// Microsoft's ADPCM, A-law, µ-law and IMA ADPCM.
const COMPRESSED: [u64; 4] = [2, 6, 7, 0x11];
const MP3: u64 = 0x55;
const EXTENSIBLE: u64 = 0xfffe;

pub(super) fn is_wav(head: &[u8]) -> bool {
    matches!(head.get(..4), Some(b"RIFF" | b"RIFX" | b"RF64" | b"BW64")) && head.ends_with(b"WAVE")
}

/// The decoder of a file whose first 12 bytes, `head`, have been read.
pub(super) fn decoder<'a>(head: &[u8], input: Input<'a>) -> Result<Box<dyn Source + 'a>> {
    let order = if head.starts_with(b"RIFX") { Order::Big } else { Order::Little };
    let file_len = input.byte_len().filter(|_| input.is_seekable());
    let mut reader = BufReader::new(input);
    let Header { format, data_start, data_len } =
        Header::read(&mut reader, order, order.number(&head[4..8]))?;
    let field = |start: usize, len: usize| {
        let bytes = format.get(start..start + len);
        bytes
            .map(|bytes| order.number(bytes))
            .ok_or_else(|| damaged("the WAV file's format is missing or cut short"))
    };
    let tag = if field(0, 2)? == EXTENSIBLE { field(24, 4)? } else { field(0, 2)? };
    let (channels, rate, bits) = (field(2, 2)? as usize, field(4, 4)? as u32, field(14, 2)? as usize);
    if !(1..=MAX_CHANNELS).contains(&channels) {
        return Err(unsupported(format!(
            "there are {channels} channels, but must be from 1 to {MAX_CHANNELS}"
        )));
    }
    // Samples may lie in wider slots than their bits need.
    let width = bits.div_ceil(8).max(field(12, 2)? as usize / channels);
    let stored = file_len.map(|len| len.saturating_sub(data_start)).into_iter().chain(data_len).min();
    let bytes_a_second = field(8, 4)?;
    let duration = stored.filter(|_| bytes_a_second > 0).map(|len| len as f64 / bytes_a_second as f64);
    let data = reader.take(data_len.unwrap_or(u64::MAX));
    let coded = match (tag, width) {
        (INTEGERS, 1..=4) | (FLOATS, 4 | 8) => {
            return Ok(Box::new(Plain {
                data,
                order,
                is_float: tag == FLOATS,
                width,
                channels,
                rate,
                duration,
            }));
        }
        (INTEGERS | FLOATS, _) => {
            return Err(unsupported(format!("samples of {} bits aren't supported", 8 * width)));
        }
        (MP3, _) => stream(data),
        _ if COMPRESSED.contains(&tag) && order == Order::Little => {
            stream(endless_header(&format).chain(data))
        }
        _ => return Err(unsupported(format!("the WAV encoding {tag:#06x} isn't supported"))),
    };
    Ok(Box::new(Decoded::new(coded, None)?.with_duration(duration)))
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Little,
    Big,
}

impl Order {
    fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
        }
    }
}

struct Header {
    /// The `fmt ` chunk.
    format: Vec<u8>,
    data_start: u64,
    /// Absent if the samples run to the end of the file.
    data_len: Option<u64>,
}

impl Header {
    /// Reads the chunks before the samples.
    fn read(reader: &mut impl Read, order: Order, riff_len: u64) -> Result<Self> {
        let (mut format, mut long_len, mut position) = (Vec::new(), None, 12);
        loop {
            let chunk = read_up_to(reader, 8)?;
            if chunk.len() < 8 {
                return Err(damaged("the WAV file ends before its samples begin"));
            }
            let (name, len) = (&chunk[..4], order.number(&chunk[4..]));
            position += 8;
            if name == b"data" {
                // Zero is only the real length if the file is known to go on with something else.
                let is_followed = riff_len + 8 > position && !is_placeholder(riff_len, position);
                let is_real = if len == 0 { is_followed } else { !is_placeholder(len, 0) };
                let data_len = long_len.filter(|&len| len > 0).or(is_real.then_some(len));
                return Ok(Self { format, data_start: position, data_len });
            }
            let padded = len + len % 2;
            let mut body = reader.take(padded);
            match name {
                b"fmt " => format = read_up_to(&mut body, len.min(MAX_HEADER))?,
                b"ds64" => long_len = read_up_to(&mut body, 16)?.get(8..).map(|len| order.number(len)),
                _ => {}
            }
            io::copy(&mut body, &mut io::sink())?;
            position += padded;
        }
    }
}

/// Programs that write to a pipe state a length at or a little under 2 or 4 GiB, with or without their header's.
fn is_placeholder(len: u64, header_len: u64) -> bool {
    (0x7fff_0000..=0x8000_0000 + header_len).contains(&len) || len >= 0xffff_0000
}

/// The start of a plain WAV file in this format, of unknown length.
fn endless_header(format: &[u8]) -> Cursor<Vec<u8>> {
    let (len, padding) = ((format.len() as u32).to_le_bytes(), &[0][..format.len() % 2]);
    Cursor::new(
        [&b"RIFF\xff\xff\xff\xffWAVEfmt "[..], &len, format, padding, b"data\xff\xff\xff\xff"].concat(),
    )
}

/// Integers or floats, one after another.
struct Plain<'a> {
    data: Take<BufReader<Input<'a>>>,
    order: Order,
    is_float: bool,
    /// A sample's bytes.
    width: usize,
    channels: usize,
    rate: u32,
    duration: Option<f64>,
}

impl Plain<'_> {
    fn sample(&self, bytes: &[u8]) -> f32 {
        let bits = self.order.number(bytes);
        match (self.is_float, self.width) {
            (true, 4) => f32::from_bits(bits as u32),
            (true, _) => f64::from_bits(bits) as f32,
            (false, 1) => (bits as f32 - 128.0) / 128.0,
            (false, width) => (bits << (32 - 8 * width)) as i32 as f32 / -(i32::MIN as f32),
        }
    }
}

impl Source for Plain<'_> {
    fn next_block(&mut self) -> Result<Option<Vec<f32>>> {
        let len = BLOCK.div_ceil(self.channels) * self.channels * self.width;
        let bytes = read_up_to(&mut self.data, len as u64)?;
        let samples = bytes.chunks_exact(self.width).map(|bytes| self.sample(bytes)).collect();
        Ok(Some(mixed(samples, self.channels)).filter(|block| !block.is_empty()))
    }

    fn rate(&self) -> u32 {
        self.rate
    }

    fn duration(&self) -> Option<f64> {
        self.duration
    }
}
