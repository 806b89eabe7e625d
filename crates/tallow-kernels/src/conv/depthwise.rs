//! Convolutions with one channel in each group. Channels lie along the lanes.

use std::ops::Range;

use super::Conv;
use super::forward::for_each_band;
use crate::block::steps;
use crate::gemm::{Epilogue, Matrix, apply_afterwards, with_block};
use crate::memory::Scratch;
use crate::simd::{Pair, Simd, Vector, enter, inlined};
use crate::window::{Tap, Windows};

/// Output elements in one task, which are still in the first-level cache for the epilogue.
const TASK_LEN: usize = 4096;

pub(super) fn multiply<V: Simd>(
    conv: &Conv,
    windows: &Windows,
    x: &[f32],
    weight: Matrix,
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let channels = conv.groups;
    let stride = channels.next_multiple_of(V::LANES);
    let mut scratch = Scratch::new(conv.taps() * stride);
    let weights = scratch.floats();
    with_block!(weight, weight => weight.pack::<V>(stride, weights));
    let weights = &*weights;
    for_each_band(out, TASK_LEN.div_ceil(channels), channels, epilogue, |pixels, epilogue, out| {
        let pixel = inlined!(|index: usize, taps: &[Tap]| {
            let out = &mut out[index * channels..][..channels];
            let operands = |tap: &Tap, first: usize| {
                (&x[tap.pixel * channels + first..], &weights[tap.number * stride + first..])
            };
            let whole = channels - channels % (4 * V::LANES);
            for first in (0..whole).step_by(4 * V::LANES) {
                let mut sum = Pair::<Pair<V>>::zero();
                for tap in taps {
                    let (x, weights) = operands(tap, first);
                    sum = Pair::read(x).mul_add(Pair::read(weights), sum);
                }
                sum.write(&mut out[first..]);
            }
            for rest in steps(whole..channels, V::LANES) {
                let mut sum = V::zero();
                for tap in taps {
                    let (x, weights) = operands(tap, rest.start);
                    sum = V::read_partial(x).mul_add(V::read(weights), sum);
                }
                sum.write_partial(&mut out[rest]);
            }
        });
        enter!(V, windows.for_each(pixels, pixel));
        apply_afterwards::<V>(epilogue, channels, out);
    });
}

/// Sets `sums`, `[taps.., channels]`, to the weight's gradient from some pixels.
pub(super) fn gradient<V: Simd>(
    windows: &Windows,
    channels: usize,
    x: &[f32],
    y: &[f32],
    pixels: Range<usize>,
    sums: &mut [f32],
) {
    sums.fill(0.0);
    let y = &y[pixels.start * channels..];
    let pixel = inlined!(|index: usize, taps: &[Tap]| {
        let y = &y[index * channels..][..channels];
        for tap in taps {
            let (x, sums) =
                (&x[tap.pixel * channels..][..channels], &mut sums[tap.number * channels..][..channels]);
            for (sum, (x, y)) in sums.iter_mut().zip(x.iter().zip(y)) {
                *sum += x * y;
            }
        }
    });
    enter!(V, windows.for_each(pixels, pixel));
}
