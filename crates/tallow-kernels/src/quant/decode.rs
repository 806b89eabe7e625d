//! Blocks to values. The order of each product is GGML's, which makes the results the same bits.

use super::bits::{five_bit_codes, half, join, planes, scales_and_minima};
use super::{IQ4_LEVELS, QType, assert_whole_blocks, codebook};
use crate::simd::{Vector, dispatch, enter};

/// Twice the values of a float with 2 bits of exponent and 1 of mantissa.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Decodes whole blocks, on the calling thread. Any bytes are valid blocks.
pub fn decode(kind: QType, blocks: &[u8], out: &mut [f32]) {
    assert_whole_blocks(kind, blocks.len(), out.len());
    macro_rules! each_block {
        ($($kind:ident => $decode:path,)*) => {
            match kind {
                $(QType::$kind => dispatch!(V => enter!(V, {
                    let blocks = blocks.as_chunks::<{ QType::$kind.block_bytes() }>().0;
                    let out = out.as_chunks_mut::<{ QType::$kind.block_len() }>().0;
                    for (block, out) in blocks.iter().zip(out) {
                        $decode(block, out);
                    }
                })),)*
            }
        };
    }
    each_block! {
        Q4_0 => q4_0,
        Q4_1 => q4_1,
        Q5_0 => q5_0,
        Q5_1 => q5_1,
        Q8_0 => q8_0,
        Q2_K => q2_k::<V>,
        Q3_K => q3_k::<V>,
        Q4_K => q4_k::<V>,
        Q5_K => q5_k::<V>,
        Q6_K => q6_k::<V>,
        IQ4_NL => iq4_nl,
        IQ4_XS => iq4_xs,
        TQ1_0 => tq1_0,
        TQ2_0 => tq2_0,
        MXFP4 => mxfp4,
        NVFP4 => nvfp4,
        IQ1_S => codebook::iq1_s,
        IQ1_M => codebook::iq1_m,
        IQ2_XXS => codebook::iq2_xxs,
        IQ2_XS => codebook::iq2_xs,
        IQ2_S => codebook::iq2_s,
        IQ3_XXS => codebook::iq3_xxs,
        IQ3_S => codebook::iq3_s,
    }
}

/// `scale * (code - zero)`.
#[inline(always)]
fn centred(scale: f32, codes: &[u8], zero: u8, out: &mut [f32]) {
    for (out, code) in out.iter_mut().zip(codes) {
        *out = scale * f32::from(code.wrapping_sub(zero).cast_signed());
    }
}

/// `scale * code + offset`.
#[inline(always)]
fn shifted(scale: f32, codes: &[u8], offset: f32, out: &mut [f32]) {
    for (out, &code) in out.iter_mut().zip(codes) {
        *out = scale * f32::from(code) + offset;
    }
}

/// `scale * levels[code]`.
#[inline(always)]
fn looked_up(scale: f32, codes: &[u8], levels: &[i8; 16], out: &mut [f32]) {
    let mut scaled = [0.0; 16];
    for (scaled, &level) in scaled.iter_mut().zip(levels) {
        *scaled = scale * f32::from(level);
    }
    for (out, &code) in out.iter_mut().zip(codes) {
        *out = scaled[usize::from(code & 15)];
    }
}

/// The codes and values of each group of `LEN`, with its index.
#[inline(always)]
fn groups<'a, const LEN: usize>(
    codes: &'a [u8],
    out: &'a mut [f32],
) -> impl Iterator<Item = (usize, (&'a [u8; LEN], &'a mut [f32; LEN]))> {
    codes.as_chunks().0.iter().zip(out.as_chunks_mut().0).enumerate()
}

#[inline(always)]
fn q4_0(block: &[u8], out: &mut [f32]) {
    centred(half(block), &planes::<4, 16, 32>(&block[2..]), 8, out);
}

#[inline(always)]
fn q4_1(block: &[u8], out: &mut [f32]) {
    shifted(half(block), &planes::<4, 16, 32>(&block[4..]), half(&block[2..]), out);
}

#[inline(always)]
fn q5_0(block: &[u8], out: &mut [f32]) {
    centred(half(block), &five_bit_codes(&block[2..]), 16, out);
}

#[inline(always)]
fn q5_1(block: &[u8], out: &mut [f32]) {
    shifted(half(block), &five_bit_codes(&block[4..]), half(&block[2..]), out);
}

#[inline(always)]
fn q8_0(block: &[u8; 34], out: &mut [f32]) {
    let [low, high, codes @ ..] = *block;
    centred(half(&[low, high]), &codes, 0, out);
}

/// `scale * (code - zero) - minimum`, with a scale and a minimum for each of `N` groups.
///
/// Left to itself, the compiler gives each group a lane and scatters the results, which is far slower.
#[inline(always)]
fn grouped<V: Vector, const N: usize>(
    scales: [f32; N],
    codes: [u8; 256],
    zero: u8,
    minima: [f32; N],
    out: &mut [f32],
) {
    centred(1.0, &codes, zero, out);
    for (index, out) in out.chunks_exact_mut(V::LANES).enumerate() {
        let group = index * V::LANES * N / 256;
        (V::splat(scales[group]) * V::read(out) - V::splat(minima[group])).write(out);
    }
}

/// `unit * (number - zero)`, where the unit is the half at the start of its bytes.
#[inline(always)]
fn in_units<const N: usize>(unit: &[u8], numbers: [u8; N], zero: u8) -> [f32; N] {
    let mut scaled = [0.0; N];
    centred(half(unit), &numbers, zero, &mut scaled);
    scaled
}

#[inline(always)]
fn q2_k<V: Vector>(block: &[u8], out: &mut [f32]) {
    let nibbles = planes::<4, 16, 32>(block);
    let nibbles = nibbles.as_chunks::<16>().0;
    let (scales, minima) = (in_units(&block[80..], nibbles[0], 0), in_units(&block[82..], nibbles[1], 0));
    grouped::<V, 16>(scales, planes::<2, 32, 256>(&block[16..]), 0, minima, out);
}

#[inline(always)]
fn q3_k<V: Vector>(block: &[u8], out: &mut [f32]) {
    let codes = join(planes::<2, 32, 256>(&block[32..]), planes::<1, 32, 256>(block), 2);
    let scales = join(planes::<4, 8, 16>(&block[96..]), planes::<2, 4, 16>(&block[104..]), 4);
    grouped::<V, 16>(in_units(&block[108..], scales, 32), codes, 4, [0.0; 16], out);
}

#[inline(always)]
fn groups_of_32_with_minima<V: Vector>(block: &[u8], codes: [u8; 256], out: &mut [f32]) {
    let [scales, minima] = scales_and_minima(&block[4..]);
    grouped::<V, 8>(in_units(block, scales, 0), codes, 0, in_units(&block[2..], minima, 0), out);
}

#[inline(always)]
fn q4_k<V: Vector>(block: &[u8], out: &mut [f32]) {
    groups_of_32_with_minima::<V>(block, planes::<4, 32, 256>(&block[16..]), out);
}

#[inline(always)]
fn q5_k<V: Vector>(block: &[u8], out: &mut [f32]) {
    let codes = join(planes::<4, 32, 256>(&block[48..]), planes::<1, 32, 256>(&block[16..]), 4);
    groups_of_32_with_minima::<V>(block, codes, out);
}

#[inline(always)]
fn q6_k<V: Vector>(block: &[u8], out: &mut [f32]) {
    let codes = join(planes::<4, 64, 256>(block), planes::<2, 32, 256>(&block[128..]), 4);
    grouped::<V, 16>(in_units(&block[208..], block[192..].as_chunks().0[0], 0), codes, 32, [0.0; 16], out);
}

#[inline(always)]
fn iq4_nl(block: &[u8], out: &mut [f32]) {
    looked_up(half(block), &planes::<4, 16, 32>(&block[2..]), &IQ4_LEVELS, out);
}

#[inline(always)]
fn iq4_xs(block: &[u8], out: &mut [f32]) {
    let (unit, scales) =
        (half(block), join(planes::<4, 1, 8>(&block[4..]), planes::<2, 1, 8>(&block[2..]), 4));
    for (group, (codes, out)) in groups::<32>(&planes::<4, 16, 256>(&block[8..]), out) {
        looked_up(unit * (f32::from(scales[group]) - 32.0), codes, &IQ4_LEVELS, out);
    }
}

/// A byte is a fraction of 256, whose digits in base 3 are planes of codes.
#[inline(always)]
fn ternary_planes(bytes: &[u8], codes: &mut [u8]) {
    for (plane, power) in codes.chunks_exact_mut(bytes.len()).zip([1, 3, 9, 27, 81]) {
        for (code, byte) in plane.iter_mut().zip(bytes) {
            *code = ((u16::from(byte.wrapping_mul(power)) * 3) >> 8) as u8;
        }
    }
}

#[inline(always)]
fn tq1_0(block: &[u8], out: &mut [f32]) {
    let mut codes = [0; 256];
    ternary_planes(&block[..32], &mut codes[..160]);
    ternary_planes(&block[32..48], &mut codes[160..240]);
    ternary_planes(&block[48..52], &mut codes[240..]);
    centred(half(&block[52..]), &codes, 1, out);
}

#[inline(always)]
fn tq2_0(block: &[u8], out: &mut [f32]) {
    centred(half(&block[64..]), &planes::<2, 32, 256>(block), 1, out);
}

#[inline(always)]
fn mxfp4(block: &[u8], out: &mut [f32]) {
    // 2^(exponent - 128), of which the two smallest are subnormal.
    let exponent = u32::from(block[0]);
    let scale = f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
    looked_up(scale, &planes::<4, 16, 32>(&block[1..]), &FP4_LEVELS, out);
}

#[inline(always)]
fn nvfp4(block: &[u8], out: &mut [f32]) {
    for (group, (codes, out)) in groups::<16>(&planes::<4, 8, 64>(&block[4..]), out) {
        // 4 bits of exponent and 3 of mantissa, counted in 2^-9. The pattern for NaN reads as 0.
        let (exponent, mantissa) = ((block[group] >> 3) & 15, u32::from(block[group] & 7));
        let steps = match exponent {
            _ if block[group] == 0x7f => 0,
            0 => mantissa,
            _ => (8 + mantissa) << (exponent - 1),
        };
        looked_up(steps as f32 / 1024.0, codes, &FP4_LEVELS, out);
    }
}
