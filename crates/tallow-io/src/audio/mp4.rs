//! The edit list of an MP4 file, by which an encoder marks the samples that it added. Symphonia passes over it.

use std::io::{Seek, SeekFrom};
use std::ops::Range;

use tallow_core::Result;

use super::damaged;
use super::input::{Input, read_up_to};

/// The index of a day of audio is a tenth of this.
const MAX_INDEX: u64 = 1 << 28;

/// What a decoder needs to know beside the packets.
#[derive(Default)]
pub(super) struct Outline {
    /// The seconds of the first audio track that are to be played, if it names one such stretch.
    pub edit: Option<Range<f64>>,
    /// Whether the file ends among the packets that follow its index.
    pub is_cut_short: bool,
}

/// Goes through the outermost boxes, and rewinds `input`.
pub(super) fn outline(input: &mut Input) -> Result<Outline> {
    let (mut movie, mut position, end) = (None, 0, input.byte_len().unwrap_or(0));
    let mut is_cut_short = false;
    while position < end {
        input.seek(SeekFrom::Start(position))?;
        let start = read_up_to(input, 16)?;
        let Some((name, content)) = header(&start, end - position) else {
            is_cut_short = start.get(4..8) == Some(b"mdat");
            break;
        };
        if &name == b"moov" && movie.is_none() {
            input.seek(SeekFrom::Start(position + content.start))?;
            movie = Some(read_up_to(input, (content.end - content.start).min(MAX_INDEX))?);
        }
        position += content.end;
    }
    input.rewind()?;
    let movie =
        movie.ok_or_else(|| damaged("the M4A file has no whole index; it may have been cut short"))?;
    let is_sound =
        |track: &&[u8]| find(track, &[b"mdia", b"hdlr"]).and_then(|kind| kind.get(8..12)) == Some(b"soun");
    let edit = children(&movie, b"trak").find(is_sound).and_then(|track| track_edit(&movie, track));
    Ok(Outline { edit, is_cut_short })
}

fn track_edit(movie: &[u8], track: &[u8]) -> Option<Range<f64>> {
    let list = find(track, &[b"edts", b"elst"])?;
    let width = field_width(list)?;
    let entries = list.get(8..)?.chunks_exact(2 * width + 4);
    // An entry that starts at -1 only delays the track.
    let mut played = entries.filter(|entry| entry[width] < 0x80);
    let entry = played.next().filter(|_| played.next().is_none())?;
    let start = number(&entry[width..2 * width]) as f64 / time_scale(find(track, &[b"mdia", b"mdhd"])?)?;
    let length = number(&entry[..width]) as f64 / time_scale(find(movie, &[b"mvhd"])?)?;
    // A file that is written in fragments doesn't know its length.
    let is_open = length == 0.0 || find(movie, &[b"mvex"]).is_some();
    Some(start..if is_open { f64::INFINITY } else { start + length })
}

/// The ticks in a second, from a movie's or a track's header.
fn time_scale(header: &[u8]) -> Option<f64> {
    let start = 4 + 2 * field_width(header)?;
    Some(number(header.get(start..start + 4)?) as f64).filter(|&scale| scale > 0.0)
}

/// The bytes of each time in a box, which its version decides.
fn field_width(content: &[u8]) -> Option<usize> {
    content.first().map(|&version| if version == 1 { 8 } else { 4 })
}

fn find<'a>(content: &'a [u8], path: &[&[u8; 4]]) -> Option<&'a [u8]> {
    path.iter().try_fold(content, |content, name| children(content, name).next())
}

/// The contents of the boxes called `name` in `rest`.
fn children<'a>(mut rest: &'a [u8], name: &[u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    let boxes = std::iter::from_fn(move || {
        let (name, content) = header(rest, rest.len() as u64)?;
        let whole = rest.split_off(..content.end as usize)?;
        Some((name, &whole[content.start as usize..]))
    });
    boxes.filter(move |(found, _)| found == name).map(|(_, content)| content)
}

/// The name of the box that `bytes` start with and the place of its content, if it fits in `room`.
fn header(bytes: &[u8], room: u64) -> Option<([u8; 4], Range<u64>)> {
    let name = bytes.get(4..8)?.try_into().ok()?;
    let content = match number(&bytes[..4]) {
        0 => 8..room,
        1 => 16..number(bytes.get(8..16)?),
        len => 8..len,
    };
    (content.start <= content.end && content.end <= room).then_some((name, content))
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
