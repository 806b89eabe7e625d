//! The gradients of softmax and the norms.
//!
//! `out` holds the gradient of the result on entry, and that of the input afterwards.

use super::{Row, Standardised, for_each_row, inverse_rms};
use crate::map::{self, Binary, Source, transform};
use crate::math::exp_nonpositive;
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::reduce::{dot, sum_of};
use crate::simd::{Pair, Simd, Vector, dispatch, enter, inlined};

/// The most tasks that sum the parameters' gradients, each for rows of its own.
const MAX_SHARES: usize = 64;

/// The gradient through [`softmax`](super::softmax), whose result is `y`.
pub fn softmax_backward(y: &[f32], width: usize, out: &mut [f32]) {
    dispatch!(V => for_each_row::<V>(Some(y), width, out, inlined!(|y: Row, out: &mut [f32]| {
        let y = y.unwrap_or_default();
        let mean = Pair::splat(dot::<V>(y, out));
        transform([Source::Slice(y), Source::Output], out, inlined!(|[y, g]: [Pair<V>; 2]| y * (g - mean)));
    })))
}

/// The gradient through [`log_softmax`](super::log_softmax), whose result is `y`.
pub fn log_softmax_backward(y: &[f32], width: usize, out: &mut [f32]) {
    dispatch!(V => for_each_row::<V>(Some(y), width, out, inlined!(|y: Row, out: &mut [f32]| {
        let total = Pair::splat(sum_of::<V>(out, inlined!(|g| g)));
        let slope = inlined!(|[y, g]: [Pair<V>; 2]| g - exp_nonpositive(y) * total);
        transform([Source::Slice(y.unwrap_or_default()), Source::Output], out, slope);
    })))
}

/// The gradient through [`layer_norm`](super::layer_norm). `parameters` gets the weight's, then the bias's.
pub fn layer_norm_backward(x: &[f32], weight: &[f32], eps: f32, out: &mut [f32], parameters: &mut [f32]) {
    assert_eq!(parameters.len(), 2 * weight.len(), "the parameters are not a weight and a bias");
    dispatch!(V => {
        let row = inlined!(|x: &[f32], unit: &mut [f32], out: &mut [f32], sums: &mut [f32]| {
            let standardised = Standardised::<V>::of(x, eps);
            transform([Source::Slice(x)], unit, inlined!(|[x]: [Pair<V>; 1]| standardised.apply(x)));
            let (weight_sums, bias_sums) = sums.split_at_mut(x.len());
            transform([Source::Slice(out), Source::Output], bias_sums, inlined!(|[g, sum]: [Pair<V>; 2]| sum + g));
            let mean = dot::<V>(out, weight) / x.len() as f32;
            through_norm::<V>(unit, weight, mean, standardised.factor, out, weight_sums);
        });
        with_sums::<V>(x, weight.len(), out, parameters, row)
    })
}

/// The gradient through [`rms_norm`](super::rms_norm). `parameters` gets the weight's.
pub fn rms_norm_backward(x: &[f32], weight: &[f32], eps: f32, out: &mut [f32], parameters: &mut [f32]) {
    assert_eq!(parameters.len(), weight.len(), "the parameters are not a weight");
    dispatch!(V => {
        let row = inlined!(|x: &[f32], unit: &mut [f32], out: &mut [f32], sums: &mut [f32]| {
            let factor = inverse_rms::<V>(x, eps);
            transform([Source::Slice(x)], unit, inlined!(|[x]: [Pair<V>; 1]| x * factor));
            through_norm::<V>(unit, weight, 0.0, factor, out, sums);
        });
        with_sums::<V>(x, weight.len(), out, parameters, row)
    })
}

/// Takes a row's gradient back through the weight and the `factor` that gave `unit`, the normalised row.
/// `mean` is what centring takes from the weighted gradient.
#[inline(always)]
fn through_norm<V: Simd>(
    unit: &[f32],
    weight: &[f32],
    mean: f32,
    factor: Pair<V>,
    out: &mut [f32],
    sums: &mut [f32],
) {
    let add_product = inlined!(|[unit, g, sum]: [Pair<V>; 3]| unit.mul_add(g, sum));
    transform([Source::Slice(unit), Source::Slice(out), Source::Output], sums, add_product);
    transform([Source::Slice(weight), Source::Output], out, inlined!(|[w, g]: [Pair<V>; 2]| w * g));
    let (mean, along) = (Pair::splat(mean), Pair::splat(dot::<V>(out, unit) / unit.len() as f32));
    let slope = inlined!(|[unit, g]: [Pair<V>; 2]| (g - mean - unit * along) * factor);
    transform([Source::Slice(unit), Source::Output], out, slope);
}

/// Runs `kernel` on each row of `x`, a spare row, the row of `out` and some sums, which end up in `totals`.
fn with_sums<V: Simd>(
    x: &[f32],
    width: usize,
    out: &mut [f32],
    totals: &mut [f32],
    kernel: impl Fn(&[f32], &mut [f32], &mut [f32], &mut [f32]) + Sync,
) {
    assert!(
        x.len() == out.len() && x.len().is_multiple_of(width),
        "the input and the output are not the same rows"
    );
    totals.fill(0.0);
    if x.is_empty() {
        return;
    }
    let share_len = x.len().div_ceil(MAX_SHARES).max(super::TASK_LEN).next_multiple_of(width);
    let sums_len = totals.len();
    let mut scratch = Scratch::new(x.len().div_ceil(share_len) * sums_len);
    let shares = Shared::new(scratch.floats().as_mut_ptr());
    pool::for_each_chunk(out, share_len, |start, out| {
        // Summing apart keeps threads off each other's cache lines.
        let mut own = Scratch::new(sums_len + width);
        let (sums, spare) = own.floats().split_at_mut(sums_len);
        sums.fill(0.0);
        enter!(
            V,
            for (x, out) in x[start..].chunks_exact(width).zip(out.chunks_exact_mut(width)) {
                kernel(x, spare, out, sums);
            }
        );
        // SAFETY: each share has this many floats of its own in the scratch.
        unsafe { shares.at(start / share_len * sums_len).copy_from_nonoverlapping(sums.as_ptr(), sums_len) }
    });
    for sums in scratch.floats().chunks_exact(sums_len) {
        map::binary(Binary::Add, Source::Output, Source::Slice(sums), totals);
    }
}
