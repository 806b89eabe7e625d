//! The three convolutions in double precision, as plain loops on the calling thread.

use std::ops::Range;

use super::Conv;
use crate::window::{Tap, Windows};

impl Conv {
    /// [`forward`](Self::forward) for `f64`.
    pub fn forward_f64(&self, x: &[f64], weight: &[f64], out: &mut [f64]) {
        self.check(x.len(), weight.len(), out.len());
        out.fill(0.0);
        self.for_each_term(|inputs, weights, output| {
            out[output] += x[inputs].iter().zip(&weight[weights]).map(|(x, weight)| x * weight).sum::<f64>();
        });
    }

    /// [`transposed`](Self::transposed) for `f64`.
    pub fn transposed_f64(&self, y: &[f64], weight: &[f64], out: &mut [f64]) {
        self.check(out.len(), weight.len(), y.len());
        out.fill(0.0);
        self.for_each_term(|inputs, weights, output| {
            add_scaled(&mut out[inputs], &weight[weights], y[output])
        });
    }

    /// [`weight_gradient`](Self::weight_gradient) for `f64`, but laid out as the weight is.
    pub fn weight_gradient_f64(&self, x: &[f64], y: &[f64], out: &mut [f64]) {
        self.check(x.len(), out.len(), y.len());
        out.fill(0.0);
        self.for_each_term(|inputs, weights, output| add_scaled(&mut out[weights], &x[inputs], y[output]));
    }

    /// Visits each run of input channels with its weights, and the output element that they go into.
    fn for_each_term(&self, mut visit: impl FnMut(Range<usize>, Range<usize>, usize)) {
        let (channels, patch_len) = (self.output_channels(), self.patch_len());
        let each_pixel = |pixel: usize, taps: &[Tap]| {
            for channel in 0..channels {
                let first = channel / self.width * self.depth;
                for tap in taps {
                    let input = tap.pixel * self.input_channels() + first;
                    let weight = channel * patch_len + tap.number * self.depth;
                    visit(input..input + self.depth, weight..weight + self.depth, pixel * channels + channel);
                }
            }
        };
        Windows::with(self.slides, false, |windows| windows.for_each(0..self.pixels(), each_pixel));
    }
}

fn add_scaled(sums: &mut [f64], terms: &[f64], factor: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * factor);
}
