//! Decoders of the types that store each 4 or 8 values as the index of a point in a fixed table.

use super::bits::{half, planes};

/// The tables' coordinates one after another, as `scripts/quant_codebooks.py` writes them.
static COORDINATES: &[u8; 33_792] = include_bytes!("codebooks.bin");

/// Where each table starts.
const IQ2_XXS: usize = 0;
const IQ2_XS: usize = IQ2_XXS + 256 * 8;
const IQ2_S: usize = IQ2_XS + 512 * 8;
const IQ3_XXS: usize = IQ2_S + 1024 * 8;
const IQ3_S: usize = IQ3_XXS + 256 * 4;
const IQ1: usize = IQ3_S + 512 * 4;

/// The point of `N` coordinates whose index has the bytes `low` and `high`.
#[inline(always)]
fn point<const N: usize>(table: usize, low: u8, high: u8) -> [u8; N] {
    COORDINATES[table..].as_chunks().0[usize::from(u16::from_le_bytes([low, high]))]
}

#[inline(always)]
fn side_by_side([a, b, c, d]: [u8; 4], [e, f, g, h]: [u8; 4]) -> [u8; 8] {
    [a, b, c, d, e, f, g, h]
}

/// Seven stored signs, and the eighth, which makes the number of minuses even.
#[inline(always)]
fn even_signs(stored: u32) -> u8 {
    let seven = stored as u8 & 127;
    seven | ((seven.count_ones() as u8 & 1) << 7)
}

#[inline(always)]
fn signed(scale: f32, magnitudes: [u8; 8], signs: u8, out: &mut [f32; 8]) {
    for (index, (out, magnitude)) in out.iter_mut().zip(magnitudes).enumerate() {
        let sign = (u32::from(signs) << (31 - index)) & (1 << 31);
        *out = f32::from_bits((scale * f32::from(magnitude)).to_bits() ^ sign);
    }
}

/// A point of -1, 0 and 1, moved up or down by an eighth.
#[inline(always)]
fn nudged(unit: f32, scale: u16, point: [u8; 8], down: bool, out: &mut [f32; 8]) {
    let (scale, nudge) = (unit * f32::from(2 * (scale & 7) + 1), if down { -0.125 } else { 0.125 });
    for (out, coordinate) in out.iter_mut().zip(point) {
        *out = scale * (f32::from(coordinate.cast_signed()) + nudge);
    }
}

#[inline(always)]
fn octets(out: &mut [f32]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    out.as_chunks_mut().0.iter_mut().enumerate()
}

#[inline(always)]
fn word16(bytes: &[u8], index: usize) -> u16 {
    u16::from_le_bytes(bytes.as_chunks().0[index])
}

/// The scale and the signs of an octet, from a word that holds four times seven signs and a scale.
#[inline(always)]
fn scale_and_signs(words: &[u8], word: usize, octet: usize) -> (f32, u8) {
    let word = u32::from_le_bytes(words.as_chunks().0[word]);
    (0.5 + (word >> 28) as f32, even_signs(word >> (7 * (octet % 4))))
}

#[inline(always)]
pub(super) fn iq2_xxs(block: &[u8], out: &mut [f32]) {
    let unit = half(block);
    for (octet, out) in octets(out) {
        let (scale, signs) = scale_and_signs(&block[2..], octet / 4 * 2 + 1, octet);
        signed(unit * scale * 0.25, point(IQ2_XXS, block[2 + octet / 4 * 8 + octet % 4], 0), signs, out);
    }
}

#[inline(always)]
pub(super) fn iq2_xs(block: &[u8], out: &mut [f32]) {
    let (unit, scales) = (half(block), planes::<4, 1, 16>(&block[66..]));
    for (octet, out) in octets(out) {
        let [low, high] = word16(&block[2..], octet).to_le_bytes();
        let scale = unit * (0.5 + f32::from(scales[octet / 2])) * 0.25;
        signed(scale, point(IQ2_XS, low, high & 1), even_signs(u32::from(high >> 1)), out);
    }
}

#[inline(always)]
pub(super) fn iq2_s(block: &[u8], out: &mut [f32]) {
    let (unit, high, scales) =
        (half(block), planes::<2, 1, 32>(&block[66..]), planes::<4, 1, 16>(&block[74..]));
    for (octet, out) in octets(out) {
        let scale = unit * (0.5 + f32::from(scales[octet / 2])) * 0.25;
        signed(scale, point(IQ2_S, block[2 + octet], high[octet]), block[34 + octet], out);
    }
}

#[inline(always)]
pub(super) fn iq3_xxs(block: &[u8], out: &mut [f32]) {
    let unit = half(block);
    for (octet, out) in octets(out) {
        let (scale, signs) = scale_and_signs(&block[66..], octet / 4, octet);
        let (first, second) =
            (point(IQ3_XXS, block[2 + 2 * octet], 0), point(IQ3_XXS, block[3 + 2 * octet], 0));
        signed(unit * scale * 0.5, side_by_side(first, second), signs, out);
    }
}

#[inline(always)]
pub(super) fn iq3_s(block: &[u8], out: &mut [f32]) {
    let (unit, high, scales) =
        (half(block), planes::<1, 1, 64>(&block[66..]), planes::<4, 1, 8>(&block[106..]));
    for (octet, out) in octets(out) {
        let first = point(IQ3_S, block[2 + 2 * octet], high[2 * octet]);
        let second = point(IQ3_S, block[3 + 2 * octet], high[2 * octet + 1]);
        signed(
            unit * f32::from(1 + 2 * scales[octet / 4]),
            side_by_side(first, second),
            block[74 + octet],
            out,
        );
    }
}

#[inline(always)]
pub(super) fn iq1_s(block: &[u8], out: &mut [f32]) {
    let unit = half(block);
    for (octet, out) in octets(out) {
        let word = word16(&block[34..], octet / 4);
        let high = (word >> (3 * (octet % 4))) as u8 & 7;
        nudged(unit, word >> 12, point(IQ1, block[2 + octet], high), word >> 15 == 1, out);
    }
}

#[inline(always)]
pub(super) fn iq1_m(block: &[u8], out: &mut [f32]) {
    // The block's own scale is spread over the top nibbles of the four words of scales.
    let (high, scales) = (planes::<4, 1, 32>(&block[32..]), &block[48..]);
    let unit = half(&[(scales[1] >> 4) | (scales[3] & 0xf0), (scales[5] >> 4) | (scales[7] & 0xf0)]);
    for (octet, out) in octets(out) {
        let scale = word16(scales, octet / 8) >> (3 * (octet / 2 % 4));
        nudged(unit, scale, point(IQ1, block[octet], high[octet] & 7), high[octet] & 8 != 0, out);
    }
}
