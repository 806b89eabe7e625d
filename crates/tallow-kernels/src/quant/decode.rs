//! Blocks to values. The order of each product is GGML's, which makes the results the same bits.

use super::bits::{half, planes};
use super::{Parts, QType, assert_whole_blocks, codebook};
use crate::simd::{dispatch, enter};

/// Twice the values of a float with 2 bits of exponent and 1 of mantissa.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Decodes whole blocks, on the calling thread. Any bytes are valid blocks.
pub fn decode(kind: QType, blocks: &[u8], out: &mut [f32]) {
    assert_whole_blocks(kind, blocks.len(), out.len());
    macro_rules! each_block {
        ($($in_parts:ident),*; $($kind:ident => $decode:path,)*) => {
            match kind {
                $(QType::$in_parts => dispatch!(V => enter!(V, {
                    let mut parts = Parts::NEUTRAL;
                    for (block, out) in each_block!(@of $in_parts) {
                        parts.read(QType::$in_parts, block);
                        parts.decode::<V>(QType::$in_parts, out);
                    }
                })),)*
                $(QType::$kind => dispatch!(V => enter!(V, {
                    for (block, out) in each_block!(@of $kind) {
                        $decode(block, out);
                    }
                })),)*
            }
        };
        (@of $kind:ident) => {
            (blocks.as_chunks::<{ QType::$kind.block_bytes() }>().0.iter())
                .zip(out.as_chunks_mut::<{ QType::$kind.block_len() }>().0)
        };
    }
    each_block! {
        Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS;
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
