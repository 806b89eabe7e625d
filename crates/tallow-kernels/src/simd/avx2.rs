//! AVX2 with FMA and F16C: sixteen registers of eight lanes.

use std::arch::asm;
use std::arch::x86_64::*;

use half::{bf16, f16};

use super::features::{Features, Target};
use super::intrinsics::{methods, operators};
use super::{MAX_LANES, Simd, Vector};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(__m256);

impl Avx2 {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
    }
}

/// Selects the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __m256i {
    // SAFETY: `Avx2` is only used on a processor that has it.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

#[inline]
#[target_feature(enable = "avx")]
fn in_order(mut value: __m256) -> __m256 {
    // SAFETY: it has no instructions.
    unsafe { asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const FUSED: bool = true;

    methods! {
        mul_add(a, b, c) => _mm256_fmadd_ps(a, b, c);
        sqrt(a) => _mm256_sqrt_ps(a);
        greater_or(a, b) => _mm256_max_ps(a, b);
        less_or(a, b) => _mm256_min_ps(a, b);
        if_less(a, b, yes, no) => _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
        if_equal(a, b, yes, no) => _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b));
        in_order(a) => in_order(a);
        and(a, b) => _mm256_and_ps(a, b);
        xor(a, b) => _mm256_xor_ps(a, b);
        shift_to_exponent(a) => _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        exponent_field(a) => _mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(a)));
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: `Avx2` is only used on a processor that has it.
        Self(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for eight elements.
        Self(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements, and masked lanes are not touched.
        unsafe {
            if count == 8 { Self::load(from) } else { Self(_mm256_maskload_ps(from, first_lanes(count))) }
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the caller vouches for eight elements.
        Self(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller vouches for eight elements.
        unsafe {
            let bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits)))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for eight elements.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements, and masked lanes are not touched.
        unsafe {
            // A masked store is microcoded on AMD processors.
            if count == 8 { self.store(to) } else { _mm256_maskstore_ps(to, first_lanes(count), self.0) }
        }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the caller vouches for eight elements.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: the caller vouches for eight elements.
        unsafe {
            // Rounding could carry a NaN's payload into its exponent and sign.
            let bits = _mm256_castps_si256(self.if_equal(self, self, Self::splat(f32::NAN)).0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let half_up = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
            let rounded = _mm256_srli_epi32::<16>(_mm256_add_epi32(bits, half_up));
            let (low, high) = (_mm256_castsi256_si128(rounded), _mm256_extracti128_si256::<1>(rounded));
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(low, high));
        }
    }

    #[inline(always)]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: `Avx2` is only used on a processor that has it.
        unsafe {
            let four = combine(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            let two = combine(four, Self(_mm256_permute_ps::<0b01_00_11_10>(four.0)));
            _mm256_cvtss_f32(combine(two, Self(_mm256_permute_ps::<0b10_11_00_01>(two.0))).0)
        }
    }
}

impl Target for Avx2 {
    const FEATURES: Features = Features::Avx2;
}

impl Simd for Avx2 {
    const TILE_ROWS: usize = 6;

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // SAFETY: `Avx2` is only used on a processor that has it.
        unsafe {
            // Transposes the four 4 × 4 quarters, then swaps the two off the diagonal.
            for first in [0, 4] {
                let [a, b, c, d] = [rows[first].0, rows[first + 1].0, rows[first + 2].0, rows[first + 3].0];
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                rows[first].0 = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[first + 1].0 = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[first + 2].0 = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[first + 3].0 = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for row in 0..4 {
                let (upper, lower) = (rows[row].0, rows[row + 4].0);
                rows[row].0 = _mm256_permute2f128_ps::<0x20>(upper, lower);
                rows[row + 4].0 = _mm256_permute2f128_ps::<0x31>(upper, lower);
            }
        }
    }
}
