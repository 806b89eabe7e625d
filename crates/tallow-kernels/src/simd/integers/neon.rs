//! Integer lanes on AArch64, in pairs of registers: with the dot-product instructions, and without.

use std::arch::aarch64::*;
use std::arch::asm;

use super::Integers;
use crate::simd::features::{Features, Target};
use crate::simd::intrinsics::methods;
use crate::simd::neon::{Neon, Register};
use crate::simd::{Pair, inlined};

#[derive(Clone, Copy)]
pub(crate) struct NeonIntegers<const HAS_DOT: bool>([int32x4_t; 2]);

impl<const HAS_DOT: bool> Target for NeonIntegers<HAS_DOT> {
    const FEATURES: Features = if HAS_DOT { Features::DotProduct } else { Features::Baseline };
}

/// Narrow weights are below 128, so signed products serve them too.
impl<const HAS_DOT: bool> Integers for NeonIntegers<HAS_DOT> {
    type Floats = Neon;

    // Four rows' integer and float sums would take every register.
    const TILE_ROWS: usize = 2;
    const HAS_SIGNED_WEIGHTS: bool = true;

    methods! {
        and(a, b) => [and_bytes(a[0], b[0]), and_bytes(a[1], b[1])];
        or(a, b) => [vorrq_s32(a[0], b[0]), vorrq_s32(a[1], b[1])];
    }

    #[inline(always)]
    fn splat(lane: u32) -> Self {
        // SAFETY: NEON is part of AArch64.
        Self([unsafe { vdupq_n_s32(lane as i32) }; 2])
    }

    #[inline(always)]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: the caller vouches for eight elements.
        Self(unsafe { [vld1q_s32(from.cast()), vld1q_s32(from.add(4).cast())] })
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const i8) -> Self {
        // SAFETY: the caller vouches for eight elements.
        unsafe {
            let halves = vmovl_s8(vld1_s8(from));
            Self([vmovl_s16(vget_low_s16(halves)), vmovl_high_s16(halves)])
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: the caller vouches for eight elements.
        unsafe {
            vst1q_s32(to.cast(), self.0[0]);
            vst1q_s32(to.add(4).cast(), self.0[1]);
        }
    }

    #[inline(always)]
    fn shift(self, bits: i32) -> Self {
        // SAFETY: NEON is part of AArch64.
        let shift = inlined!(|half: usize| unsafe {
            vreinterpretq_s32_u8(vshlq_u8(vreinterpretq_u8_s32(self.0[half]), vdupq_n_s8(bits as i8)))
        });
        if bits == 0 { self } else { Self([shift(0), shift(1)]) }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        // SAFETY: the table has sixteen bytes.
        let look_up = inlined!(|half: usize| unsafe {
            vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(self.0[half])))
        });
        Self([look_up(0), look_up(1)])
    }

    #[inline(always)]
    fn to_floats(self) -> Neon {
        // SAFETY: NEON is part of AArch64.
        unsafe { Pair(Register(vcvtq_f32_s32(self.0[0])), Register(vcvtq_f32_s32(self.0[1]))) }
    }

    #[inline(always)]
    fn dot(self, weights: Self, inputs: &[u32; 4], word: usize, _bits: usize) -> Self {
        // SAFETY: there are four words, and `HAS_DOT` is only named on a processor that has the instruction.
        let dot = inlined!(|half: usize| unsafe {
            let (sums, weights) = (self.0[half], vreinterpretq_s8_s32(weights.0[half]));
            match word {
                _ if !HAS_DOT => widening_dot(sums, weights, inputs[word]),
                0 => dot_by_lane::<0>(sums, weights, vld1q_u32(inputs.as_ptr())),
                1 => dot_by_lane::<1>(sums, weights, vld1q_u32(inputs.as_ptr())),
                2 => dot_by_lane::<2>(sums, weights, vld1q_u32(inputs.as_ptr())),
                _ => dot_by_lane::<3>(sums, weights, vld1q_u32(inputs.as_ptr())),
            }
        });
        Self([dot(0), dot(1)])
    }
}

/// In bytes, so that the compiler sees when a shift has left nothing to mask.
#[inline]
#[target_feature(enable = "neon")]
fn and_bytes(a: int32x4_t, b: int32x4_t) -> int32x4_t {
    vreinterpretq_s32_u8(vandq_u8(vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(b)))
}

/// The intrinsic for this is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_by_lane<const LANE: usize>(mut sums: int32x4_t, weights: int8x16_t, inputs: uint32x4_t) -> int32x4_t {
    // SAFETY: the instruction uses only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {inputs:v}.4b[{lane}]",
            sums = inout(vreg) sums,
            weights = in(vreg) weights,
            inputs = in(vreg) inputs,
            lane = const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Two products fit in 16 bits, because no input is -128.
#[inline]
#[target_feature(enable = "neon")]
fn widening_dot(sums: int32x4_t, weights: int8x16_t, inputs: u32) -> int32x4_t {
    let inputs = vreinterpretq_s8_u32(vdupq_n_u32(inputs));
    let (low, high) = (vmull_s8(vget_low_s8(weights), vget_low_s8(inputs)), vmull_high_s8(weights, inputs));
    vpadalq_s16(sums, vpaddq_s16(low, high))
}
