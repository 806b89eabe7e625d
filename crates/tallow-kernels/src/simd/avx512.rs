//! AVX-512 as servers have it since Skylake: thirty-two registers of sixteen lanes.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::features::{Features, Target};
use super::intrinsics::{methods, operators};
use super::{Avx2, MAX_LANES, Simd, Vector, inlined};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(__m512);

impl Avx512 {
    pub fn is_available() -> bool {
        Avx2::is_available()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    }
}

/// Selects the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const FUSED: bool = true;

    methods! {
        mul_add(a, b, c) => _mm512_fmadd_ps(a, b, c);
        sqrt(a) => _mm512_sqrt_ps(a);
        greater_or(a, b) => _mm512_max_ps(a, b);
        less_or(a, b) => _mm512_min_ps(a, b);
        if_less(a, b, yes, no) => _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes);
        if_equal(a, b, yes, no) => _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b), no, yes);
        and(a, b) => _mm512_and_ps(a, b);
        xor(a, b) => _mm512_xor_ps(a, b);
        shift_to_exponent(a) => _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        exponent_field(a) => _mm512_cvtepi32_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(a)));
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: `Avx512` is only used on a processor that has it.
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for sixteen elements.
        Self(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements, and masked lanes are not touched.
        Self(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the caller vouches for sixteen elements.
        Self(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe {
            let bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements, and masked lanes are not touched.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe {
            // Rounding could carry a NaN's payload into its exponent and sign.
            let bits = _mm512_castps_si512(self.if_equal(self, self, Self::splat(f32::NAN)).0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let half_up = _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff));
            let rounded = _mm512_srli_epi32::<16>(_mm512_add_epi32(bits, half_up));
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(rounded));
        }
    }

    #[inline(always)]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        // SAFETY: `Avx512` is only used on a processor that has it.
        unsafe {
            let eight = combine(self, Self(_mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0)));
            let four = combine(eight, Self(_mm512_shuffle_f32x4::<0b10_11_00_01>(eight.0, eight.0)));
            let two = combine(four, Self(_mm512_permute_ps::<0b01_00_11_10>(four.0)));
            _mm512_cvtss_f32(combine(two, Self(_mm512_permute_ps::<0b10_11_00_01>(two.0))).0)
        }
    }
}

impl Target for Avx512 {
    const FEATURES: Features = Features::Avx512;
}

impl Simd for Avx512 {
    // Sixteen sums hide the latency of two multiply-add units. More rows would run out of address registers.
    const TILE_ROWS: usize = 8;

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // SAFETY: `Avx512` is only used on a processor that has it.
        unsafe {
            // Transposes each of the sixteen 4 × 4 squares, then their arrangement.
            for first in [0, 4, 8, 12] {
                let [a, b, c, d] = [rows[first].0, rows[first + 1].0, rows[first + 2].0, rows[first + 3].0];
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                rows[first].0 = _mm512_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[first + 1].0 = _mm512_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[first + 2].0 = _mm512_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[first + 3].0 = _mm512_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for row in 0..4 {
                let [a, b, c, d] = [rows[row].0, rows[row + 4].0, rows[row + 8].0, rows[row + 12].0];
                let (ab_low, ab_high) =
                    (_mm512_shuffle_f32x4::<0x44>(a, b), _mm512_shuffle_f32x4::<0xee>(a, b));
                let (cd_low, cd_high) =
                    (_mm512_shuffle_f32x4::<0x44>(c, d), _mm512_shuffle_f32x4::<0xee>(c, d));
                rows[row].0 = _mm512_shuffle_f32x4::<0x88>(ab_low, cd_low);
                rows[row + 4].0 = _mm512_shuffle_f32x4::<0xdd>(ab_low, cd_low);
                rows[row + 8].0 = _mm512_shuffle_f32x4::<0x88>(ab_high, cd_high);
                rows[row + 12].0 = _mm512_shuffle_f32x4::<0xdd>(ab_high, cd_high);
            }
        }
    }

    /// Adding after each stage of the transposition halves what the next has to shuffle.
    #[inline(always)]
    fn row_sums(rows: [Self; MAX_LANES]) -> Self {
        // SAFETY: as above.
        unsafe {
            let of_two = inlined!(|first: usize| {
                let (a, b) = (rows[first].0, rows[first + 1].0);
                _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b))
            });
            let of_four = inlined!(|first: usize| {
                let (a, b) = (of_two(first), of_two(first + 2));
                _mm512_add_ps(_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b))
            });
            let of_quarters = inlined!(|a, b| {
                _mm512_add_ps(_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b))
            });
            Self(of_quarters(of_quarters(of_four(0), of_four(4)), of_quarters(of_four(8), of_four(12))))
        }
    }
}
