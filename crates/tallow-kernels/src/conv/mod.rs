//! Convolution over channels-last images, and its two transposes.
//!
//! Each is a matrix product whose left side, the image's patches, is gathered a band at a time and never
//! stored whole. Channels that don't mix at all have direct kernels.

mod depthwise;
mod double;
mod filter;
mod forward;
mod patches;
mod transposed;
mod weights;
mod winograd;

pub use filter::{Filter, Layer, forward_layers};
use forward::Weight;

use crate::gemm::{Epilogue, Matrix};
use crate::simd::dispatch;
use crate::window::{Slide, volume};

/// The sizes of a convolution.
///
/// The input is `[batch, inputs.., groups * depth]`, the output `[batch, outputs.., groups * width]` and the
/// weight `[groups * width, taps.., depth]`.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    /// The number of images.
    pub batch: usize,
    /// The number of groups of channels, which don't mix.
    pub groups: usize,
    /// The input channels in one group.
    pub depth: usize,
    /// The output channels in one group.
    pub width: usize,
    /// How the kernel moves along each axis.
    pub slides: [Slide; 3],
}

impl Conv {
    /// Overwrites the output `out`, and applies the epilogue to it as a matrix with a row for each pixel.
    pub fn forward(&self, x: &[f32], weight: &[f32], epilogue: &[Epilogue], out: &mut [f32]) {
        self.check(x.len(), weight.len(), out.len());
        let weight = Matrix::row_major(weight, self.output_channels(), self.patch_len()).transposed();
        dispatch!(V => forward::multiply::<V>(self, x, Weight::Plain(weight), epilogue, out));
    }

    /// The transposed convolution: overwrites the input `out` from an output `y`, then applies the epilogue.
    pub fn transposed(&self, y: &[f32], weight: &[f32], epilogue: &[Epilogue], out: &mut [f32]) {
        self.check(out.len(), weight.len(), y.len());
        if !out.is_empty() {
            dispatch!(V => transposed::multiply::<V>(self, y, weight, epilogue, out));
        }
    }

    /// The weight's gradient from the input and the output's gradient, as `[taps.., depth, groups * width]`.
    pub fn weight_gradient(&self, x: &[f32], y: &[f32], out: &mut [f32]) {
        self.check(x.len(), out.len(), y.len());
        if !out.is_empty() {
            dispatch!(V => weights::gradient::<V>(self, x, y, out));
        }
    }

    fn check(&self, x: usize, weight: usize, y: usize) {
        let inputs = volume(&self.slides, |slide| slide.input).saturating_mul(self.batch);
        assert_eq!(x, inputs.saturating_mul(self.input_channels()), "the input's size is wrong");
        assert_eq!(
            weight,
            self.patch_len().saturating_mul(self.output_channels()),
            "the weight's size is wrong"
        );
        assert_eq!(y, self.pixels().saturating_mul(self.output_channels()), "the output's size is wrong");
    }

    fn input_channels(&self) -> usize {
        self.groups.saturating_mul(self.depth)
    }

    fn output_channels(&self) -> usize {
        self.groups.saturating_mul(self.width)
    }

    /// The output pixels of the whole batch.
    fn pixels(&self) -> usize {
        volume(&self.slides, |slide| slide.output).saturating_mul(self.batch)
    }

    fn taps(&self) -> usize {
        volume(&self.slides, |slide| slide.kernel)
    }

    /// How many input elements go into one output element.
    fn patch_len(&self) -> usize {
        self.taps().saturating_mul(self.depth)
    }

    fn is_depthwise(&self) -> bool {
        self.depth == 1 && self.width == 1 && self.groups > 1
    }
}
