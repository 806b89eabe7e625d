//! Turning an image as its EXIF data says.

use super::Image;

const ORIENTATION_TAG: usize = 0x0112;
const ENTRY_SIZE: usize = 12;
/// The side of the squares in which pixels move, so that reading down a column stays in the cache.
const TILE: usize = 64;

/// Damaged or absent EXIF data leaves the image as it is stored.
pub(super) fn upright(stored: Image, exif: &[u8]) -> Image {
    // Whether stored rows become columns, and whether stored rows and columns are read from their ends.
    let (transposes, flips_x, flips_y) = match orientation(exif) {
        Some(2) => (false, true, false),
        Some(3) => (false, true, true),
        Some(4) => (false, false, true),
        Some(5) => (true, false, false),
        Some(6) => (true, false, true),
        Some(7) => (true, true, true),
        Some(8) => (true, true, false),
        _ => return stored,
    };
    let (width, height) =
        if transposes { (stored.height, stored.width) } else { (stored.width, stored.height) };
    let (source, mut turned) = (stored.rgb.as_chunks::<3>().0, vec![[0; 3]; width * height]);
    for (band, rows) in turned.chunks_mut(TILE * width).enumerate() {
        for left in (0..width).step_by(TILE) {
            for (row, pixels) in (band * TILE..).zip(rows.chunks_mut(width)) {
                for (column, pixel) in (left..left + TILE).zip(&mut pixels[left..]) {
                    let (x, y) = if transposes { (row, column) } else { (column, row) };
                    let x = if flips_x { stored.width - 1 - x } else { x };
                    let y = if flips_y { stored.height - 1 - y } else { y };
                    *pixel = source[y * stored.width + x];
                }
            }
        }
    }
    Image { width, height, rgb: turned.into_flattened() }
}

/// EXIF data is a TIFF header and its directories. The orientation is an entry of the first.
fn orientation(exif: &[u8]) -> Option<usize> {
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |place: usize, size: usize| {
        let bytes = tiff.get(place..)?.get(..size)?.iter();
        let append = |sum: usize, &byte: &u8| sum << 8 | usize::from(byte);
        Some(if tiff.starts_with(b"MM") { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + index * ENTRY_SIZE);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG))?;
    // The standard asks for two bytes, type 3, and some programs write four.
    number(entry + 8, if number(entry + 2, 2)? == 3 { 2 } else { 4 })
}
