//! NEON: thirty-two registers of four lanes, used in pairs.
//!
//! That makes sixteen vectors of eight lanes, as AVX2 has, so the kernels' shapes suit both. A single row of a
//! product then has four sums in flight instead of two, and a panel's row is one cache line.

use std::arch::aarch64::*;

use half::{bf16, f16};

use super::features::{Features, Target};
use super::intrinsics::{methods, operators};
use super::{MAX_LANES, Pair, Simd, Vector};

pub(crate) type Neon = Pair<Register>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Register(pub(super) float32x4_t);

operators!(Register: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Vector for Register {
    const LANES: usize = 4;
    const FUSED: bool = true;

    methods! {
        mul_add(a, b, c) => vfmaq_f32(c, a, b);
        sqrt(a) => vsqrtq_f32(a);
        // NEON's own maximum and minimum treat NaN and the sign of zero differently.
        greater_or(a, b) => vbslq_f32(vcgtq_f32(a, b), a, b);
        less_or(a, b) => vbslq_f32(vcltq_f32(a, b), a, b);
        if_less(a, b, yes, no) => vbslq_f32(vcltq_f32(a, b), yes, no);
        if_equal(a, b, yes, no) => vbslq_f32(vceqq_f32(a, b), yes, no);
        and(a, b) => vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        xor(a, b) => vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        shift_to_exponent(a) => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)));
        exponent_field(a) => vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(a)));
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: NEON is part of AArch64.
        Self(unsafe { vdupq_n_f32(value) })
    }

    /// Hides where the value comes from, so that the product takes it by lane. The compiler would otherwise
    /// choose a broadcasting load, which takes a turn of a vector unit on Arm's own cores.
    #[inline(always)]
    fn splat_factor(mut value: f32) -> Self {
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {0:s} */", inout(vreg) value, options(pure, nomem, nostack, preserves_flags))
        };
        Self::splat(value)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements, and no more are read.
        unsafe {
            if count == 4 {
                return Self::load(from);
            }
            let last =
                vset_lane_f32::<0>(if count % 2 == 1 { *from.add(count - 1) } else { 0.0 }, vdup_n_f32(0.0));
            Self(if count < 2 {
                vcombine_f32(last, vdup_n_f32(0.0))
            } else {
                vcombine_f32(vld1_f32(from), last)
            })
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for four elements.
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements, and no more are written.
        unsafe {
            if count == 4 {
                return self.store(to);
            }
            if count >= 2 {
                vst1_f32(to, vget_low_f32(self.0));
            }
            if count % 2 == 1 {
                *to.add(count - 1) =
                    if count == 1 { vgetq_lane_f32::<0>(self.0) } else { vgetq_lane_f32::<2>(self.0) };
            }
        }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the caller vouches for four elements.
        unsafe { vst1_u16(to.cast(), vreinterpret_u16_f16(vcvt_f16_f32(self.0))) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: the caller vouches for four elements.
        unsafe {
            // Rounding could carry a NaN's payload into its exponent and sign.
            let bits = vreinterpretq_u32_f32(self.if_equal(self, self, Self::splat(f32::NAN)).0);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            vst1_u16(to.cast(), vaddhn_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff))));
        }
    }

    #[inline(always)]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: NEON is part of AArch64.
        unsafe {
            let two = combine(self, Self(vextq_f32::<2>(self.0, self.0)));
            vgetq_lane_f32::<0>(combine(two, Self(vrev64q_f32(two.0))).0)
        }
    }
}

impl Target for Neon {
    const FEATURES: Features = Features::Baseline;
}

impl Simd for Neon {
    // Twenty-four sums and a row of the panel leave four registers for the factors, which multiply by lane.
    const TILE_ROWS: usize = 6;

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let [a, b, c, d, e, f, g, h, ..] = *rows;
        let (upper_left, upper_right) = (transposed([a.0, b.0, c.0, d.0]), transposed([a.1, b.1, c.1, d.1]));
        let (lower_left, lower_right) = (transposed([e.0, f.0, g.0, h.0]), transposed([e.1, f.1, g.1, h.1]));
        for row in 0..4 {
            rows[row] = Pair(upper_left[row], lower_left[row]);
            rows[row + 4] = Pair(upper_right[row], lower_right[row]);
        }
    }
}

#[inline(always)]
fn transposed([a, b, c, d]: [Register; 4]) -> [Register; 4] {
    // SAFETY: NEON is part of AArch64.
    unsafe {
        let (ac_low, ac_high) = (vzip1q_f32(a.0, c.0), vzip2q_f32(a.0, c.0));
        let (bd_low, bd_high) = (vzip1q_f32(b.0, d.0), vzip2q_f32(b.0, d.0));
        [
            Register(vzip1q_f32(ac_low, bd_low)),
            Register(vzip2q_f32(ac_low, bd_low)),
            Register(vzip1q_f32(ac_high, bd_high)),
            Register(vzip2q_f32(ac_high, bd_high)),
        ]
    }
}
