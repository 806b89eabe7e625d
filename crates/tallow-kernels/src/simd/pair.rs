//! Two vectors as one.

use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

use super::{Vector, inlined};

/// A vector twice as wide. Its halves' instructions interleave, which hides their latency.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pair<V>(pub V, pub V);

macro_rules! on_both {
    ($($method:ident($($argument:ident),*)),*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: Self),*) -> Self {
            Pair(self.0.$method($($argument.0),*), self.1.$method($($argument.1),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector> $operator for Pair<V> {
            type Output = Self;
            on_both!($method(other));
        }
    )*};
}

macro_rules! loads_and_stores {
    ($($element:ty: $load:ident $store:ident),*) => {$(
        #[inline(always)]
        unsafe fn $load(from: *const $element) -> Self {
            // SAFETY: the caller vouches for both halves.
            unsafe { Pair(V::$load(from), V::$load(from.add(V::LANES))) }
        }

        #[inline(always)]
        unsafe fn $store(self, to: *mut $element) {
            // SAFETY: the caller vouches for both halves.
            unsafe {
                self.0.$store(to);
                self.1.$store(to.add(V::LANES));
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Vector for Pair<V> {
    const LANES: usize = 2 * V::LANES;
    const FUSED: bool = V::FUSED;

    on_both!(mul_add(factor, addend), sqrt(), greater_or(other), less_or(other));
    on_both!(if_less(other, then, otherwise), if_equal(other, then, otherwise));
    on_both!(and(other), xor(other), shift_to_exponent(), exponent_field(), in_order());
    loads_and_stores!(f32: load store, f16: load_f16 store_f16, bf16: load_bf16 store_bf16);

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Pair(V::splat(value), V::splat(value))
    }

    #[inline(always)]
    fn splat_factor(value: f32) -> Self {
        let half = V::splat_factor(value);
        Pair(half, half)
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the halves read `count` elements between them.
        unsafe {
            if count > V::LANES {
                Pair(V::load(from), V::load_partial(from.add(V::LANES), count - V::LANES))
            } else {
                Pair(V::load_partial(from, count), V::zero())
            }
        }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the halves write `count` elements between them.
        unsafe {
            if count > V::LANES {
                self.0.store(to);
                self.1.store_partial(to.add(V::LANES), count - V::LANES);
            } else {
                self.0.store_partial(to, count);
            }
        }
    }

    #[inline(always)]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        let on_half = inlined!(|a: V, b: V| combine(Pair(a, a), Pair(b, b)).0);
        on_half(self.0, self.1).reduce(on_half)
    }
}
