//! JPEG, PNG and WebP. Each checks the size that its header claims before it decodes a pixel.

use std::fmt::Display;
use std::io::{self, Cursor};

use tallow_core::{Error, ErrorKind, Result};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::Image;
use super::orientation::upright;
use crate::parse::damaged;

/// Just above what the largest sensors in phones take.
const PIXEL_LIMIT: u64 = 200_000_000;
const SIDE_LIMIT: u32 = 1_000_000;

pub(super) type Decoder = fn(&[u8]) -> Result<Image>;

pub(super) fn jpeg(bytes: &[u8]) -> Result<Image> {
    // The decoder is lenient, as cameras' files need it to be, and would make up what is missing.
    if !reaches_end_marker(bytes) {
        return Err(cut_off("JPEG"));
    }
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let failed = |cause| undecodable("JPEG", cause);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(failed)?;
    let header = decoder.info().unwrap_or_default();
    let size = within_limits(header.width.into(), header.height.into())?;
    let samples = decoder.decode().map_err(failed)?;
    finish(size, samples, decoder.exif().map(Vec::as_slice))
}

/// Walks a JPEG's markers, over the segments that may hold a thumbnail with an end of its own.
fn reaches_end_marker(mut bytes: &[u8]) -> bool {
    while let Some(place) = bytes.iter().position(|&byte| byte == 0xff) {
        bytes = match bytes[place + 1..] {
            [0xd9, ..] => return true,
            // A data byte, padding, or a marker with no segment.
            [0x00 | 0x01 | 0xd0..=0xd8 | 0xff, ..] => &bytes[place + 1..],
            [_, high, low, ..] => {
                bytes.get(place + 2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => break,
        };
    }
    false
}

pub(super) fn png(bytes: &[u8]) -> Result<Image> {
    let failed = |cause| match cause {
        png::DecodingError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => cut_off("PNG"),
        _ => undecodable("PNG", cause),
    };
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let (width, height) = decoder.read_header_info().map_err(failed)?.size();
    let size = within_limits(width, height)?;
    let mut reader = decoder.read_info().map_err(failed)?;
    let mut samples = vec![0; reader.output_buffer_size().unwrap_or_default()];
    reader.next_frame(&mut samples).map_err(failed)?;
    // EXIF data may follow the pixels, which are whole whatever else does.
    let _ = reader.finish();
    finish(size, samples, reader.info().exif_metadata.as_deref())
}

pub(super) fn webp(bytes: &[u8]) -> Result<Image> {
    let claimed = bytes[4..].first_chunk().map_or(0, |&length| u32::from_le_bytes(length));
    if claimed as usize > bytes.len() - 8 {
        return Err(cut_off("WebP"));
    }
    let failed = |cause| undecodable("WebP", cause);
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(bytes)).map_err(failed)?;
    // This bounds the EXIF data, which can't be longer than the file.
    decoder.set_memory_limit(bytes.len());
    let (width, height) = decoder.dimensions();
    let size = within_limits(width, height)?;
    let mut samples = vec![0; decoder.output_buffer_size().unwrap_or_default()];
    decoder.read_image(&mut samples).map_err(failed)?;
    finish(size, samples, decoder.exif_metadata().unwrap_or_default().as_deref())
}

fn within_limits(width: u32, height: u32) -> Result<[usize; 2]> {
    let cause = match u64::from(width) * u64::from(height) {
        0 => return Err(damaged("the image has no pixels")),
        pixels if pixels > PIXEL_LIMIT => format!("{} million", PIXEL_LIMIT / 1_000_000),
        _ if width.max(height) > SIDE_LIMIT => format!("{SIDE_LIMIT} along a side"),
        _ => return Ok([width as usize, height as usize]),
    };
    Err(Error::new(ErrorKind::InvalidInput, format!("{width}×{height} pixels are over the limit of {cause}")))
}

/// The image whose samples are grey or RGB, with or without alpha.
fn finish([width, height]: [usize; 2], mut samples: Vec<u8>, exif: Option<&[u8]>) -> Result<Image> {
    let pixels = width * height;
    match samples.len() / pixels {
        1 => samples = samples.iter().map(|&grey| [grey; 3]).collect::<Vec<_>>().into_flattened(),
        2 => {
            let rgb = samples.as_chunks().0.iter().map(|&[grey, alpha]| [over_white(grey, alpha); 3]);
            samples = rgb.collect::<Vec<_>>().into_flattened();
        }
        4 => {
            for pixel in 0..pixels {
                let [red, green, blue, alpha] = samples.as_chunks().0[pixel];
                samples.as_chunks_mut().0[pixel] = [red, green, blue].map(|value| over_white(value, alpha));
            }
            samples.truncate(3 * pixels);
        }
        _ => {}
    }
    Ok(upright(Image::from_rgb(width, height, samples)?, exif.unwrap_or_default()))
}

fn over_white(value: u8, alpha: u8) -> u8 {
    255 - ((u16::from(255 - value) * u16::from(alpha) + 127) / 255) as u8
}

fn cut_off(format: &str) -> Error {
    damaged(format!("the {format} file is cut off"))
}

fn undecodable(format: &str, cause: impl Display) -> Error {
    let cause = cause.to_string().replace(char::is_control, " ");
    damaged(format!("the {format} data can't be decoded: {}", cause.trim_matches(['"', ' '])))
}
