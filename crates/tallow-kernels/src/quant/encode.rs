//! Values to blocks.

use half::f16;

use super::bits::{put_planes, put_scales_and_minima};
use super::search::{self, Choice, Format, Levels};
use super::{QType, assert_whole_blocks};
use crate::simd::{dispatch, enter};

type Encoder = fn(&[f32], &mut [u8]);

/// Whether [`encode`] takes this type.
pub fn can_encode(kind: QType) -> bool {
    encoder(kind).is_some()
}

/// Encodes whole blocks, on the calling thread. The bytes are the same on every instruction set.
///
/// The types of 32 evenly spaced codes get GGML's own bytes. The others get scales from a search.
/// A block with a value that is not finite decodes to nothing useful.
pub fn encode(kind: QType, values: &[f32], out: &mut [u8]) {
    assert_whole_blocks(kind, out.len(), values.len());
    let encoder = encoder(kind).unwrap_or_else(|| panic!("{kind} has no encoder"));
    out.fill(0);
    encoder(values, out);
}

fn encoder(kind: QType) -> Option<Encoder> {
    macro_rules! rounded {
        ($kind:ident, $encode:ident) => {
            |values, out| {
                dispatch!(V => enter!(V, {
                    let out = out.as_chunks_mut::<{ QType::$kind.block_bytes() }>().0;
                    for (values, block) in values.as_chunks().0.iter().zip(out) {
                        $encode(values, block);
                    }
                }))
            }
        };
    }
    Some(match kind {
        QType::Q4_0 => rounded!(Q4_0, q4_0),
        QType::Q4_1 => rounded!(Q4_1, q4_1),
        QType::Q5_0 => rounded!(Q5_0, q5_0),
        QType::Q5_1 => rounded!(Q5_1, q5_1),
        QType::Q8_0 => rounded!(Q8_0, q8_0),
        QType::Q2_K => |values, out| search::encode(&Q2_K, values, out),
        QType::Q3_K => |values, out| search::encode(&Q3_K, values, out),
        QType::Q4_K => |values, out| search::encode(&Q4_K, values, out),
        QType::Q5_K => |values, out| search::encode(&Q5_K, values, out),
        QType::Q6_K => |values, out| search::encode(&Q6_K, values, out),
        QType::IQ4_NL => |values, out| search::encode(&IQ4_NL, values, out),
        QType::IQ4_XS => |values, out| search::encode(&IQ4_XS, values, out),
        _ => return None,
    })
}

#[inline(always)]
fn put_half(value: f32, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

#[inline(always)]
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The lowest byte of a small whole number. Unlike a cast, which saturates, this vectorises.
#[inline(always)]
fn low_byte(whole: f32) -> u8 {
    (whole + search::ROUNDER).to_bits() as u8
}

#[inline(always)]
fn largest_magnitude(values: &[f32; 32]) -> f32 {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// Stores a scale that puts the first of the largest values at code 0, and zero at code `zero`.
#[inline(always)]
fn centred_codes(values: &[f32; 32], zero: f32, block: &mut [u8]) -> [u8; 32] {
    let (largest, mut places) = (largest_magnitude(values), 0u32);
    for (place, value) in values.iter().enumerate() {
        places |= u32::from(value.abs() == largest) << place;
    }
    let scale = values[places.trailing_zeros() as usize % 32] / -zero;
    put_half(scale, block);
    let mut codes = [0; 32];
    for (code, value) in codes.iter_mut().zip(values) {
        *code = low_byte((value * inverse(scale) + (zero + 0.5)).trunc()).min(2 * zero as u8 - 1);
    }
    codes
}

/// Stores a scale and a minimum that spread the values from code 0 to code `top`.
#[inline(always)]
fn shifted_codes(values: &[f32; 32], top: u8, block: &mut [u8]) -> [u8; 32] {
    let (mut least, mut most) = (values[0], values[0]);
    for &value in values {
        (least, most) = (if value < least { value } else { least }, if value > most { value } else { most });
    }
    let scale = (most - least) / f32::from(top);
    put_half(scale, block);
    put_half(least, &mut block[2..]);
    let mut codes = [0; 32];
    for (code, value) in codes.iter_mut().zip(values) {
        *code = low_byte(((value - least) * inverse(scale) + 0.5).trunc()).min(top);
    }
    codes
}

#[inline(always)]
fn put_five_bit_codes(codes: [u8; 32], bytes: &mut [u8]) {
    put_planes::<1, 1>(&codes, 4, bytes);
    put_planes::<4, 16>(&codes, 0, &mut bytes[4..]);
}

#[inline(always)]
fn q4_0(values: &[f32; 32], block: &mut [u8]) {
    put_planes::<4, 16>(&centred_codes(values, 8.0, block), 0, &mut block[2..]);
}

#[inline(always)]
fn q4_1(values: &[f32; 32], block: &mut [u8]) {
    put_planes::<4, 16>(&shifted_codes(values, 15, block), 0, &mut block[4..]);
}

#[inline(always)]
fn q5_0(values: &[f32; 32], block: &mut [u8]) {
    put_five_bit_codes(centred_codes(values, 16.0, block), &mut block[2..]);
}

#[inline(always)]
fn q5_1(values: &[f32; 32], block: &mut [u8]) {
    put_five_bit_codes(shifted_codes(values, 31, block), &mut block[4..]);
}

#[inline(always)]
fn q8_0(values: &[f32; 32], block: &mut [u8]) {
    let scale = largest_magnitude(values) / 127.0;
    put_half(scale, block);
    for (code, value) in block[2..].iter_mut().zip(*values) {
        *code = low_byte((value * inverse(scale)).round());
    }
}

const Q2_K: Format = Format {
    kind: QType::Q2_K,
    group: 16,
    levels: Levels::AboveMinimum(3.0),
    scales: (0.0, 15.0),
    store: |Choice { unit, minimum_unit, scales, minima, codes }, block| {
        put_planes::<4, 16>(&[scales, minima].concat(), 0, block);
        put_planes::<2, 32>(codes, 0, &mut block[16..]);
        put_half(unit, &mut block[80..]);
        put_half(minimum_unit, &mut block[82..]);
    },
};

const Q3_K: Format = Format {
    kind: QType::Q3_K,
    group: 16,
    levels: Levels::Centred(4.0),
    scales: (-32.0, 31.0),
    store: |Choice { unit, scales, codes, .. }, block| {
        put_planes::<1, 32>(codes, 2, block);
        put_planes::<2, 32>(codes, 0, &mut block[32..]);
        put_planes::<4, 8>(scales, 0, &mut block[96..]);
        put_planes::<2, 4>(scales, 4, &mut block[104..]);
        put_half(unit, &mut block[108..]);
    },
};

fn put_units_scales_and_minima(choice: Choice, block: &mut [u8]) {
    put_half(choice.unit, block);
    put_half(choice.minimum_unit, &mut block[2..]);
    put_scales_and_minima([choice.scales, choice.minima], &mut block[4..]);
}

const Q4_K: Format = Format {
    kind: QType::Q4_K,
    group: 32,
    levels: Levels::AboveMinimum(15.0),
    scales: (0.0, 63.0),
    store: |choice, block| {
        put_units_scales_and_minima(choice, block);
        put_planes::<4, 32>(choice.codes, 0, &mut block[16..]);
    },
};

const Q5_K: Format = Format {
    kind: QType::Q5_K,
    levels: Levels::AboveMinimum(31.0),
    store: |choice, block| {
        put_units_scales_and_minima(choice, block);
        put_planes::<1, 32>(choice.codes, 4, &mut block[16..]);
        put_planes::<4, 32>(choice.codes, 0, &mut block[48..]);
    },
    ..Q4_K
};

const Q6_K: Format = Format {
    kind: QType::Q6_K,
    group: 16,
    levels: Levels::Centred(32.0),
    scales: (-128.0, 127.0),
    store: |Choice { unit, scales, codes, .. }, block| {
        put_planes::<4, 64>(codes, 0, block);
        put_planes::<2, 32>(codes, 4, &mut block[128..]);
        // These scales alone are stored in two's complement.
        block[192..].iter_mut().zip(scales).for_each(|(byte, scale)| *byte = scale.wrapping_sub(128));
        put_half(unit, &mut block[208..]);
    },
};

const IQ4_NL: Format = Format {
    kind: QType::IQ4_NL,
    group: 32,
    levels: Levels::Uneven,
    scales: (1.0, 1.0),
    store: |Choice { unit, codes, .. }, block| {
        put_half(unit, block);
        put_planes::<4, 16>(codes, 0, &mut block[2..]);
    },
};

const IQ4_XS: Format = Format {
    kind: QType::IQ4_XS,
    scales: (-32.0, 31.0),
    store: |Choice { unit, scales, codes, .. }, block| {
        put_half(unit, block);
        put_planes::<2, 1>(scales, 4, &mut block[2..]);
        put_planes::<4, 1>(scales, 0, &mut block[4..]);
        put_planes::<4, 16>(codes, 0, &mut block[8..]);
    },
    ..IQ4_NL
};
