//! Integer lanes in plain Rust.

use std::array::from_fn;

use super::Integers;
use crate::simd::features::{Features, Target};
use crate::simd::{Portable, Vector};

#[derive(Clone, Copy)]
pub(crate) struct PortableIntegers([u32; 4]);

impl Target for PortableIntegers {
    const FEATURES: Features = Features::Baseline;
}

impl Integers for PortableIntegers {
    type Floats = Portable;

    const TILE_ROWS: usize = 2;
    const HAS_SIGNED_WEIGHTS: bool = true;

    #[inline]
    fn splat(lane: u32) -> Self {
        Self([lane; 4])
    }

    #[inline]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { from.cast::<[u32; 4]>().read_unaligned() })
    }

    #[inline]
    unsafe fn load_bytes(from: *const i8) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { *from.cast::<[i8; 4]>() }.map(|byte| byte as u32))
    }

    #[inline]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: the caller vouches for four elements.
        unsafe { to.cast::<[u32; 4]>().write_unaligned(self.0) }
    }

    #[inline]
    fn and(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] & other.0[lane]))
    }

    #[inline]
    fn or(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] | other.0[lane]))
    }

    #[inline]
    fn shift(self, bits: i32) -> Self {
        Self(self.0.map(|lane| if bits < 0 { lane >> -bits } else { lane << bits }))
    }

    #[inline]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self(
            self.0
                .map(|lane| u32::from_ne_bytes(lane.to_ne_bytes().map(|byte| table[usize::from(byte & 15)]))),
        )
    }

    #[inline]
    fn to_floats(self) -> Portable {
        Portable::read(&self.0.map(|lane| lane as i32 as f32))
    }

    #[inline]
    fn dot(self, weights: Self, inputs: &[u32; 4], word: usize, _bits: usize) -> Self {
        let inputs = Self::splat(inputs[word]);
        let product = |lane: usize, byte: u32| {
            let signed = |lanes: Self| ((lanes.0[lane] << (8 * byte)) as i32 >> 24) as i16;
            signed(weights).wrapping_mul(signed(inputs)) as u32
        };
        Self(from_fn(|lane| (0..4).fold(self.0[lane], |sum, byte| sum.wrapping_add(product(lane, byte)))))
    }
}
