//! Integer lanes on x86-64: AVX2's pairwise products, and VNNI's dot products at both widths.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Integers;
use crate::simd::features::{Features, Target};
use crate::simd::intrinsics::methods;
use crate::simd::{Avx2, Avx512};

/// Defines the methods that differ between register widths only by their intrinsics' names.
macro_rules! moves {
    ($splat:ident, $load:ident, $store:ident, $left:ident, $right:ident, $widen:ident($half:ident), $convert:ident) => {
        #[inline(always)]
        fn splat(lane: u32) -> Self {
            // SAFETY: the type is only used on a processor that has its instructions.
            Self(unsafe { $splat(lane as i32) })
        }

        #[inline(always)]
        unsafe fn load(from: *const u32) -> Self {
            // SAFETY: the caller vouches for the elements.
            Self(unsafe { $load(from.cast()) })
        }

        #[inline(always)]
        unsafe fn load_bytes(from: *const i8) -> Self {
            // SAFETY: the caller vouches for the elements.
            Self(unsafe { $widen($half(from.cast())) })
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut u32) {
            // SAFETY: the caller vouches for the elements.
            unsafe { $store(to.cast(), self.0) }
        }

        #[inline(always)]
        fn shift(self, bits: i32) -> Self {
            // SAFETY: the type is only used on a processor that has its instructions.
            unsafe {
                let count = _mm_cvtsi32_si128(bits.abs());
                Self(if bits < 0 { $right(self.0, count) } else { $left(self.0, count) })
            }
        }

        #[inline(always)]
        fn to_floats(self) -> Self::Floats {
            // SAFETY: as above, and the floats are a transparent wrapper of that register.
            unsafe { std::mem::transmute_copy(&$convert(self.0)) }
        }
    };
}

#[derive(Clone, Copy)]
pub(crate) struct Avx2Integers<const HAS_VNNI: bool>(__m256i);

impl<const HAS_VNNI: bool> Avx2Integers<HAS_VNNI> {
    /// Without VNNI, sums of narrow weights stay in 16-bit halves for as long as they fit, which saves an
    /// instruction in three.
    #[inline(always)]
    fn sums_in_halves(bits: usize) -> bool {
        !HAS_VNNI && bits < 8
    }
}

impl<const HAS_VNNI: bool> Target for Avx2Integers<HAS_VNNI> {
    const FEATURES: Features = if HAS_VNNI { Features::AvxVnni } else { Features::Avx2 };
}

impl<const HAS_VNNI: bool> Integers for Avx2Integers<HAS_VNNI> {
    type Floats = Avx2;

    const TILE_ROWS: usize = 4;
    const HAS_SIGNED_WEIGHTS: bool = !HAS_VNNI;

    moves!(
        _mm256_set1_epi32,
        _mm256_loadu_si256,
        _mm256_storeu_si256,
        _mm256_sll_epi32,
        _mm256_srl_epi32,
        _mm256_cvtepi8_epi32(_mm_loadl_epi64),
        _mm256_cvtepi32_ps
    );

    methods! {
        and(a, b) => _mm256_and_si256(a, b);
        or(a, b) => _mm256_or_si256(a, b);
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        // SAFETY: the type is only used on a processor that has AVX2, and any bytes are a register.
        Self(unsafe { _mm256_shuffle_epi8(transmute::<[[u8; 16]; 2], __m256i>([table; 2]), self.0) })
    }

    #[inline(always)]
    fn dot(self, weights: Self, inputs: &[u32; 4], word: usize, bits: usize) -> Self {
        let inputs = Self::splat(inputs[word]);
        // SAFETY: the type is only used on a processor that has its instructions.
        unsafe {
            if HAS_VNNI {
                return Self(_mm256_dpbusd_avx_epi32(self.0, weights.0, inputs.0));
            }
            if bits < 8 {
                return Self(opaque(_mm256_add_epi16(self.0, _mm256_maddubs_epi16(weights.0, inputs.0))));
            }
            // Two products of an unsigned byte could overflow, so the weights' signs move to the inputs.
            let pairs =
                _mm256_maddubs_epi16(_mm256_abs_epi8(weights.0), _mm256_sign_epi8(inputs.0, weights.0));
            Self(opaque(self.finish(Self(pairs), 0).0))
        }
    }

    #[inline(always)]
    fn dots_in_a_sum(bits: usize) -> usize {
        if Self::sums_in_halves(bits) { 1 << (7 - bits) } else { usize::MAX }
    }

    #[inline(always)]
    fn start(self, bits: usize) -> Self {
        if Self::sums_in_halves(bits) { Self::splat(0) } else { self }
    }

    #[inline(always)]
    fn finish(self, sum: Self, bits: usize) -> Self {
        // SAFETY: the type is only used on a processor that has AVX2.
        let add =
            |halves| unsafe { _mm256_add_epi32(self.0, _mm256_madd_epi16(halves, _mm256_set1_epi16(1))) };
        if Self::sums_in_halves(bits) { Self(add(sum.0)) } else { sum }
    }
}

/// Keeps the compiler from reordering a sum of integers into a tree, whose terms wouldn't fit the registers.
#[inline]
#[target_feature(enable = "avx")]
fn opaque(mut value: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}

#[derive(Clone, Copy)]
pub(crate) struct Avx512Integers(__m512i);

impl Target for Avx512Integers {
    const FEATURES: Features = Features::Avx512Vnni;
}

impl Integers for Avx512Integers {
    type Floats = Avx512;

    const TILE_ROWS: usize = 6;
    const HAS_SIGNED_WEIGHTS: bool = false;

    moves!(
        _mm512_set1_epi32,
        _mm512_loadu_si512,
        _mm512_storeu_si512,
        _mm512_sll_epi32,
        _mm512_srl_epi32,
        _mm512_cvtepi8_epi32(_mm_loadu_si128),
        _mm512_cvtepi32_ps
    );

    methods! {
        and(a, b) => _mm512_and_si512(a, b);
        or(a, b) => _mm512_or_si512(a, b);
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        // SAFETY: the type is only used on a processor that has AVX-512, and any bytes are a register.
        Self(unsafe { _mm512_shuffle_epi8(transmute::<[[u8; 16]; 4], __m512i>([table; 4]), self.0) })
    }

    #[inline(always)]
    fn dot(self, weights: Self, inputs: &[u32; 4], word: usize, _bits: usize) -> Self {
        // SAFETY: the type is only used on a processor that has VNNI.
        Self(unsafe { _mm512_dpbusd_epi32(self.0, weights.0, Self::splat(inputs[word]).0) })
    }
}
