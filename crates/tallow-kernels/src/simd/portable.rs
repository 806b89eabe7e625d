//! Plain Rust in groups of four, which the compiler maps to any target's 128-bit registers.
//!
//! These methods need no features, so their inlining isn't forced: they are then simplified once, not at each use.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

use super::features::{Features, Target};
use super::{MAX_LANES, Simd, Vector};

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Portable([f32; 4]);

/// Defines methods by what they do in one lane.
macro_rules! methods {
    ($($method:ident($first:ident $(, $rest:ident)*) => $value:expr;)*) => {$(
        #[inline]
        fn $method(self, $($rest: Self),*) -> Self {
            let lane = |lane: usize| {
                let ($first, $($rest),*) = (self.0[lane], $($rest.0[lane]),*);
                $value
            };
            Self([lane(0), lane(1), lane(2), lane(3)])
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Portable {
            type Output = Self;
            methods!($method(a, b) => a.$method(b););
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Portable {
    const LANES: usize = 4;
    // Elsewhere `f32::mul_add` would be a library call.
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    methods! {
        mul_add(a, b, c) => if Self::FUSED { a.mul_add(b, c) } else { a * b + c };
        sqrt(a) => a.sqrt();
        greater_or(a, b) => if a > b { a } else { b };
        less_or(a, b) => if a < b { a } else { b };
        if_less(a, b, then, otherwise) => if a < b { then } else { otherwise };
        if_equal(a, b, then, otherwise) => if a == b { then } else { otherwise };
        and(a, b) => f32::from_bits(a.to_bits() & b.to_bits());
        xor(a, b) => f32::from_bits(a.to_bits() ^ b.to_bits());
        shift_to_exponent(a) => f32::from_bits(a.to_bits() << 23);
        exponent_field(a) => (a.to_bits() >> 23) as i32 as f32;
    }

    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(unsafe { *from.cast() })
    }

    #[inline]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements.
        Self(from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0.0 }))
    }

    #[inline]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(from_fn(|lane| widen_f16(unsafe { *from.add(lane) })))
    }

    #[inline]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller vouches for four elements.
        Self(from_fn(|lane| f32::from_bits(u32::from(unsafe { *from.add(lane) }.to_bits()) << 16)))
    }

    #[inline]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for four elements.
        unsafe { *to.cast() = self.0 }
    }

    #[inline]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        for (lane, value) in self.0.into_iter().enumerate() {
            if lane < count {
                // SAFETY: the caller vouches for `count` elements.
                unsafe { *to.add(lane) = value }
            }
        }
    }

    #[inline]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the caller vouches for four elements.
        unsafe { *to.cast() = self.0.map(f16::from_f32) }
    }

    #[inline]
    unsafe fn store_bf16(self, to: *mut bf16) {
        // SAFETY: the caller vouches for four elements.
        unsafe { *to.cast() = self.0.map(bf16::from_f32) }
    }

    #[inline]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        let [a, b, c, d] = self.0;
        let two = combine(self, Self([c, d, a, b]));
        combine(two, Self::splat(two.0[1])).0[0]
    }
}

/// Has no branches, unlike `f16::to_f32`, so that it vectorises.
#[inline]
fn widen_f16(value: f16) -> f32 {
    const REBIAS: f32 = f32::from_bits((127 + 127 - 15) << 23);
    let bits = u32::from(value.to_bits());
    let magnitude = f32::from_bits((bits & 0x7fff) << 13) * REBIAS;
    let not_finite = if magnitude >= 65536.0 { 0x7f80_0000 } else { 0 };
    f32::from_bits(magnitude.to_bits() | not_finite | (bits & 0x8000) << 16)
}

impl Target for Portable {
    const FEATURES: Features = Features::Baseline;
}

impl Simd for Portable {
    const TILE_ROWS: usize = 4;

    #[inline]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let [a, b, c, d, ..] = *rows;
        for (lane, row) in rows[..4].iter_mut().enumerate() {
            *row = Self([a.0[lane], b.0[lane], c.0[lane], d.0[lane]]);
        }
    }
}
