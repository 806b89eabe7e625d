//! Softmax and norms over contiguous rows, on the pool when there is enough work.
//!
//! `x` is as long as `out`, a whole number of rows. `None` means that `out` holds the input.

mod backward;

pub use backward::{layer_norm_backward, log_softmax_backward, rms_norm_backward, softmax_backward};

use crate::map::{Source, transform};
use crate::math::exp_nonpositive;
use crate::pool;
use crate::reduce::{fold, sum_of};
use crate::simd::{Pair, Simd, Vector, dispatch, enter, inlined};

/// Elements in one task: a few microseconds of work.
const TASK_LEN: usize = 8192;

/// One row of the input, or `None` if the output holds it.
type Row<'a> = Option<&'a [f32]>;

/// eˣ over the row's sum of eˣ. As in PyTorch, a row with NaN or ∞, or with only -∞, gives NaN.
pub fn softmax(x: Option<&[f32]>, width: usize, out: &mut [f32]) {
    dispatch!(V => {
        let row = inlined!(|x: Row, out: &mut [f32]| softmax_row::<V>(x, out));
        for_each_row::<V>(x, width, out, row)
    })
}

/// The logarithm of [`softmax`], without its underflow.
pub fn log_softmax(x: Option<&[f32]>, width: usize, out: &mut [f32]) {
    dispatch!(V => {
        let row = inlined!(|x: Row, out: &mut [f32]| log_softmax_row::<V>(x, out));
        for_each_row::<V>(x, width, out, row)
    })
}

/// (x - mean) / √(variance + eps) × weight + bias, over rows as wide as `weight`.
pub fn layer_norm(x: Option<&[f32]>, weight: &[f32], bias: &[f32], eps: f32, out: &mut [f32]) {
    assert_eq!(weight.len(), bias.len(), "the weight and the bias differ in length");
    dispatch!(V => {
        let row = inlined!(|x: Row, out: &mut [f32]| layer_norm_row::<V>(x, weight, bias, eps, out));
        for_each_row::<V>(x, weight.len(), out, row)
    })
}

/// x / √(mean of x² + eps) × weight, over rows as wide as `weight`.
pub fn rms_norm(x: Option<&[f32]>, weight: &[f32], eps: f32, out: &mut [f32]) {
    dispatch!(V => {
        let row = inlined!(|x: Row, out: &mut [f32]| rms_norm_row::<V>(x, weight, eps, out));
        for_each_row::<V>(x, weight.len(), out, row)
    })
}

fn for_each_row<V: Simd>(
    x: Option<&[f32]>,
    width: usize,
    out: &mut [f32],
    kernel: impl Fn(Row, &mut [f32]) + Sync,
) {
    assert!(x.is_none_or(|x| x.len() == out.len()), "the input and the output differ in length");
    if out.is_empty() {
        return;
    }
    assert!(out.len().is_multiple_of(width), "{} elements are not rows of {width}", out.len());
    pool::for_each_chunk(out, TASK_LEN.next_multiple_of(width), |start, rows| {
        enter!(V, {
            for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                kernel(x.map(|x| &x[start + index * width..][..width]), row);
            }
        })
    });
}

#[inline(always)]
fn source(x: Row<'_>) -> Source<'_> {
    x.map_or(Source::Output, Source::Slice)
}

/// The greatest element. It may miss a NaN, which reaches a softmax's sum in any case.
#[inline(always)]
fn peak<V: Simd>(row: &[f32]) -> f32 {
    fold::<V>(row, f32::NEG_INFINITY, inlined!(|x| x), inlined!(|a: Pair<V>, b| a.greater_or(b)))
}

/// Sets `out` to exp(x - peak) and returns its sum.
#[inline(always)]
fn exponentiate<V: Simd>(x: Source, peak: f32, out: &mut [f32]) -> f32 {
    transform([x], out, inlined!(|[x]: [Pair<V>; 1]| exp_nonpositive(x - Pair::splat(peak))));
    sum_of::<V>(out, inlined!(|x| x))
}

/// Multiplies `row` by `factor`.
#[inline(always)]
pub(crate) fn scale<V: Simd>(row: &mut [f32], factor: f32) {
    transform([Source::Output], row, inlined!(|[x]: [Pair<V>; 1]| x * Pair::splat(factor)));
}

#[inline(always)]
fn softmax_row<V: Simd>(x: Row, out: &mut [f32]) {
    let sum = exponentiate::<V>(source(x), peak::<V>(x.unwrap_or(out)), out);
    scale::<V>(out, 1.0 / sum);
}

#[inline(always)]
fn log_softmax_row<V: Simd>(x: Row, out: &mut [f32]) {
    let row = x.unwrap_or(out);
    let peak = Pair::splat(peak::<V>(row));
    let log_sum = Pair::splat(sum_of(row, inlined!(|x: Pair<V>| exp_nonpositive(x - peak))).ln());
    transform([source(x)], out, inlined!(|[x]: [Pair<V>; 1]| x - peak - log_sum));
}

#[inline(always)]
fn mean_of<V: Simd>(row: &[f32], term: impl Fn(Pair<V>) -> Pair<V> + Copy) -> f32 {
    sum_of(row, term) / row.len() as f32
}

#[inline(always)]
fn square<V: Vector>(x: V) -> V {
    x * x
}

/// What gives a row a mean of 0 and a variance of 1.
#[derive(Clone, Copy)]
struct Standardised<V> {
    centre: Pair<V>,
    correction: Pair<V>,
    factor: Pair<V>,
}

impl<V: Simd> Standardised<V> {
    #[inline(always)]
    fn of(row: &[f32], eps: f32) -> Self {
        let mean = mean_of::<V>(row, inlined!(|x| x));
        let (centre, mut correction) = (Pair::splat(mean), Pair::zero());
        let mut variance = mean_of(row, inlined!(|x: Pair<V>| square(x - centre)));
        if mean * mean > variance {
            // The mean's rounding error is not small beside the spread, so take that out too.
            correction = Pair::splat(mean_of(row, inlined!(|x: Pair<V>| x - centre)));
            variance = mean_of(row, inlined!(|x: Pair<V>| square(x - centre - correction)));
        }
        Standardised { centre, correction, factor: Pair::splat(1.0 / (variance + eps).sqrt()) }
    }

    #[inline(always)]
    fn apply(self, x: Pair<V>) -> Pair<V> {
        (x - self.centre - self.correction) * self.factor
    }
}

#[inline(always)]
fn layer_norm_row<V: Simd>(x: Row, weight: &[f32], bias: &[f32], eps: f32, out: &mut [f32]) {
    let standardised = Standardised::<V>::of(x.unwrap_or(out), eps);
    let normalise = inlined!(|[x, w, b]: [Pair<V>; 3]| standardised.apply(x).mul_add(w, b));
    transform([source(x), Source::Slice(weight), Source::Slice(bias)], out, normalise);
}

#[inline(always)]
fn inverse_rms<V: Simd>(row: &[f32], eps: f32) -> Pair<V> {
    Pair::splat(1.0 / (mean_of::<V>(row, inlined!(|x| x * x)) + eps).sqrt())
}

#[inline(always)]
fn rms_norm_row<V: Simd>(x: Row, weight: &[f32], eps: f32, out: &mut [f32]) {
    let factor = inverse_rms::<V>(x.unwrap_or(out), eps);
    transform([source(x), Source::Slice(weight)], out, inlined!(|[x, w]: [Pair<V>; 2]| x * factor * w));
}
