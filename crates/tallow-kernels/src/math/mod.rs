//! Elementary functions on vectors. [`crate::map::Unary`] states their error bounds.
//!
//! A function with two regimes computes both and selects, so a lane never affects its neighbours.

mod coefficients;

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use crate::simd::Vector;

/// Adding this rounds a small number to an integer, and leaves that plus 127 in the lowest bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

/// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[power])).in_order();
    }
    sum
}

/// 2ˣ for x in [-127, 127], where -127 gives 0.
#[inline(always)]
fn exp2_in_range<V: Vector>(x: V) -> V {
    let rounded = x + V::splat(ROUNDER);
    let fraction = x - (rounded - V::splat(ROUNDER));
    polynomial(fraction, coefficients::EXP2).mul_add(fraction, V::splat(1.0)) * rounded.shift_to_exponent()
}

/// A cheaper eˣ for the x ≤ 0 of a softmax. It is 0 below -87.7, and its relative error grows with |x|
/// as the error of rounding x itself does.
#[inline(always)]
pub fn exp_nonpositive<V: Vector>(x: V) -> V {
    exp2_in_range(V::splat(-127.0).greater_or(x * V::splat(LOG2_E)))
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let (one, rounder) = (V::splat(1.0), V::splat(ROUNDER));
    let x = V::splat(89.0).less_or(V::splat(-104.0).greater_or(x));
    let exponent = x.mul_add(V::splat(LOG2_E), rounder) - rounder;
    let rest = exponent.mul_add(V::splat(-LN_2_LOW), exponent.mul_add(V::splat(-LN_2_HIGH), x));
    let mantissa = polynomial(rest, coefficients::EXP).mul_add(rest * rest, rest) + one;
    // Scaling in two steps reaches subnormal and infinite results.
    let first = exponent.mul_add(V::splat(0.5), rounder);
    let second = exponent - (first - rounder) + rounder;
    mantissa * first.shift_to_exponent() * second.shift_to_exponent()
}

#[inline(always)]
pub fn log<V: Vector>(x: V) -> V {
    let (zero, one, infinity) = (V::zero(), V::splat(1.0), V::splat(f32::INFINITY));
    let smallest_normal = V::splat(f32::MIN_POSITIVE);
    let normal = x.if_less(smallest_normal, x * V::splat((1 << 23) as f32), x);
    let exponent = normal.exponent_field() - x.if_less(smallest_normal, V::splat(150.0), V::splat(127.0));
    let mantissa = normal.and(V::splat_bits(0x007f_ffff)).xor(one);
    // Centring the mantissa on 1 avoids cancellation for x just below 1.
    let exponent = mantissa.if_less(V::splat(SQRT_2), exponent, exponent + one);
    let rest = mantissa.if_less(V::splat(SQRT_2), mantissa, mantissa * V::splat(0.5)) - one;
    let small_terms = polynomial(rest, coefficients::LOG).mul_add(rest * rest, exponent * V::splat(LN_2_LOW));
    let result = exponent.mul_add(V::splat(LN_2_HIGH), small_terms + rest);
    let not_positive = x.if_equal(zero, V::splat(f32::NEG_INFINITY), V::splat(f32::NAN));
    zero.if_less(x, x.if_less(infinity, result, infinity), not_positive)
}

/// The tanh of a sum, a + b: e²ᵃ is a power of two, so tanh a is (e²ᵃ - 1) / (e²ᵃ + 1) exactly, and b is small.
#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let (size, one, rounder) = (V::splat(10.0).less_or(x.abs()), V::splat(1.0), V::splat(ROUNDER));
    let rounded = size.mul_add(V::splat(2.0 * LOG2_E), rounder).in_order();
    // One part of ln 2 is enough: its error grows with the exponent, but the slope of tanh falls faster.
    let rest = (rounded - rounder).mul_add(V::splat(-LN_2 / 2.0), size).in_order();
    let square = rest * rest;
    let small = polynomial(square, coefficients::TANH).mul_add(square * rest, rest).in_order();
    let (below, above) = (rounded.shift_to_exponent() - one, rounded.shift_to_exponent() + one);
    (above.mul_add(small, below) / below.mul_add(small, above)).times_sign_of(x)
}

#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let (one, size) = (V::splat(1.0), x.abs());
    let near = polynomial(x * x, coefficients::ERF).mul_add(size, size);
    let far = one - exp2_in_range(polynomial(V::splat(4.0).less_or(size) - one, coefficients::ERFC));
    size.if_less(one, near, far).times_sign_of(x)
}

#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    V::splat(1.0) / (V::splat(1.0) + exp(x.negated()))
}

#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    x / (V::splat(1.0) + exp(x.negated()))
}

/// |x|, but finite for x = ∞, so that ∞ less a tail of 0 stays ∞.
#[inline(always)]
fn gelu_size<V: Vector>(x: V) -> V {
    V::splat(100.0).less_or(x).abs()
}

/// log₂ Φ(-|x|), the first half of [`gelu`]. It is smooth, so one polynomial serves every x: past the
/// fitted interval it keeps falling, and the tail becomes 0.
#[inline(always)]
pub fn log_normal_tail<V: Vector>(x: V) -> V {
    let size = gelu_size(x);
    polynomial(size, coefficients::NORMAL_TAIL).mul_add(size, V::splat(-1.0)).greater_or(V::splat(-127.0))
}

/// x Φ(x), as max(x, 0) - |x| Φ(-|x|).
#[inline(always)]
pub fn gelu<V: Vector>(x: V, log_normal_tail: V) -> V {
    gelu_size(x).negated().mul_add(exp2_in_range(log_normal_tail), relu(x))
}

/// x (1 + tanh u) / 2 with u = √(2/π) (x + 0.044715 x³), computed as x / (1 + e⁻²ᵘ).
#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    const LINEAR: f32 = -SQRT_2 * FRAC_2_SQRT_PI;
    x / (V::splat(1.0) + exp(x * (x * x).mul_add(V::splat(0.044715 * LINEAR), V::splat(LINEAR))))
}

#[inline(always)]
pub fn relu<V: Vector>(x: V) -> V {
    V::zero().greater_or(x)
}
