//! Convolution and transposed convolution.

use super::window::{Extents, Padding, Setting, Window};
use crate::error::ensure;
use crate::primitive::SliceUpdate;
use crate::primitive::spatial::{Conv, Role, Slide};
use crate::shape::same_sizes;
use crate::tensor::op;
use crate::{Dim, Result, Tensor};

/// The options of [`Tensor::conv2d`] and its kin.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct ConvOptions {
    stride: Setting,
    padding: Padding,
    dilation: Setting,
    output_padding: Setting,
    pub(super) groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        let (zero, one) = (Setting::new(0), Setting::new(1));
        Self {
            stride: one.clone(),
            padding: Padding::new(0, 0),
            dilation: one,
            output_padding: zero,
            groups: 1,
        }
    }
}

impl ConvOptions {
    /// A stride and dilation of 1, no padding and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step from one window to the next.
    pub fn stride(self, stride: impl Extents) -> Self {
        Self { stride: Setting::new(stride), ..self }
    }

    /// Zeros on both sides of each axis. A transposed convolution cuts this much off its result instead.
    pub fn padding(self, padding: impl Extents) -> Self {
        let padding = Setting::new(padding);
        Self { padding: Padding::Around(padding.clone(), padding), ..self }
    }

    /// Padding that differs between the sides, as a causal convolution's does.
    pub fn uneven_padding(self, before: impl Extents, after: impl Extents) -> Self {
        Self { padding: Padding::new(before, after), ..self }
    }

    /// As much padding as keeps the size at stride 1. An odd element goes after, as in PyTorch.
    pub fn same_padding(self) -> Self {
        Self { padding: Padding::Same, ..self }
    }

    /// The step from one of the kernel's taps to the next.
    pub fn dilation(self, dilation: impl Extents) -> Self {
        Self { dilation: Setting::new(dilation), ..self }
    }

    /// Splits the input and output channels into groups that don't mix.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Extra positions at the end of a transposed convolution's result, fewer than the stride or dilation.
    pub fn output_padding(self, padding: impl Extents) -> Self {
        Self { output_padding: Setting::new(padding), ..self }
    }

    /// How `kernel` moves over an image of these sizes.
    pub(super) fn slides(&self, sizes: &[Dim], kernel: &[Dim]) -> Result<Vec<Slide>> {
        let is_plain =
            self.output_padding.resolve("output padding", sizes.len(), 0)?.iter().all(|&extra| extra == 0);
        ensure!(is_plain, InvalidInput, "only a transposed convolution takes output padding");
        let windows = Window::each(kernel, &self.stride, &self.padding, &self.dilation)?;
        windows.iter().zip(sizes).map(|(window, &size)| window.over(size, 0)).collect()
    }

    /// The slides of the convolution whose results have these sizes.
    fn transposed_slides(&self, sizes: &[Dim], kernel: &[Dim]) -> Result<Vec<Slide>> {
        let extras = self.output_padding.resolve("output padding", sizes.len(), 0)?;
        let slide = |((window, &size), extra): ((Window, &Dim), usize)| {
            let is_small = extra < window.stride.max(window.dilation);
            ensure!(
                is_small,
                InvalidInput,
                "the output padding {extra} must be below the stride or the dilation"
            );
            let input = (size - 1) * window.stride + window.span() + extra - window.before - window.after;
            ensure!(!input.is_below(Dim::ONE)?, Shape, "the padding leaves a size of {input}");
            Ok(window.between(input, size))
        };
        let windows = Window::each(kernel, &self.stride, &self.padding, &self.dilation)?;
        windows.into_iter().zip(sizes).zip(extras).map(slide).collect()
    }

    /// Checks that the channels of the images `x`, a weight and a bias fit a convolution that gives `gives`.
    pub(super) fn check(
        &self,
        gives: Role,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<()> {
        let (x, w, groups) = (x.sizes()?, weight.sizes()?, self.groups);
        ensure!(w.len() == x.len(), Shape, "the weight {w} must have {} axes", x.len());
        ensure!(groups > 0, InvalidInput, "there are no groups");
        ensure!(
            (w[0] % groups).equals(Dim::ZERO)?,
            Shape,
            "the weight {w} doesn't split into {groups} groups"
        );
        let (taken, given) =
            if gives == Role::Output { (w[1] * groups, w[0]) } else { (w[0], w[1] * groups) };
        let found = x[1];
        ensure!(
            found.equals(taken)?,
            Shape,
            "the input has {found} channels, but the weight {w} takes {taken}"
        );
        if let Some(bias) = bias.map(Tensor::sizes).transpose()? {
            ensure!(
                same_sizes(bias, &[given])?,
                Shape,
                "the bias {bias} doesn't match {given} output channels"
            );
        }
        Ok(())
    }
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident: $axes:literal, $gives:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, weight: &Tensor, bias: Option<&Tensor>, options: &ConvOptions) -> Tensor {
            op(stringify!($name), || self.as_images($axes, |x| x.conv(Role::$gives, weight, bias, options)))
        }
    )*};
}

impl Tensor {
    convolutions! {
        /// [`conv2d`](Tensor::conv2d) over `[batch, channels, length]`.
        conv1d: 1, Output;
        /// The cross-correlation of `[batch, channels, height, width]` with a weight of
        /// `[output channels, channels / groups, height, width]`, plus a bias for each output channel. The
        /// batch axis may be left out. Half types accumulate in `f32`, and integers give `f32`.
        ///
        /// ```
        /// # use tallow_core::*;
        /// let (x, weight) = (Tensor::ones([8, 3, 32, 32], DType::F32), Tensor::ones([16, 3, 3, 3], DType::F32));
        /// let y = x.conv2d(&weight, None, &ConvOptions::new().stride(2).padding(1));
        /// assert_eq!(y.shape()?, [8, 16, 16, 16]);
        /// # Ok::<(), Error>(())
        /// ```
        conv2d: 2, Output;
        /// [`conv2d`](Tensor::conv2d) over `[batch, channels, depth, height, width]`.
        conv3d: 3, Output;
        /// [`conv_transpose2d`](Tensor::conv_transpose2d) over `[batch, channels, length]`.
        conv_transpose1d: 1, Input;
        /// The transpose of [`conv2d`](Tensor::conv2d), which a stride makes larger. The weight is
        /// `[channels, output channels / groups, height, width]`.
        conv_transpose2d: 2, Input;
        /// [`conv_transpose2d`](Tensor::conv_transpose2d) over `[batch, channels, depth, height, width]`.
        conv_transpose3d: 3, Input;
    }

    fn conv(
        &self,
        gives: Role,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        options.check(gives, self, weight, bias)?;
        let (sizes, w) = (&self.sizes()?[2..], weight.sizes()?);
        let slides = match gives {
            Role::Output => options.slides(sizes, &w[2..])?,
            _ => options.transposed_slides(sizes, &w[2..])?,
        };
        let dtype = self.dtype().promote(weight.dtype()).or_f32();
        let inputs: Vec<_> = [self, weight].into_iter().chain(bias).map(|input| input.cast(dtype)).collect();
        Conv { gives, slides, groups: options.groups.into(), depth: w[1] }
            .apply(&inputs.iter().collect::<Vec<_>>())
    }

    /// A convolution over as many axes as the weight has after its first two, from 1 to 3, of an input whose
    /// elements are first spread `input_dilation` apart with zeros between. Flip the weight for a true
    /// convolution.
    #[track_caller]
    pub fn conv_general(
        &self,
        weight: &Tensor,
        input_dilation: impl Extents,
        options: &ConvOptions,
    ) -> Tensor {
        op("conv_general", || {
            let w = weight.sizes()?;
            ensure!((3..=5).contains(&w.len()), Shape, "the weight {w} must have 3 to 5 axes");
            let steps = Setting::new(input_dilation).resolve("input dilation", w.len() - 2, 1)?;
            self.as_images(steps.len(), |x| {
                let mut x = x.clone();
                for (axis, &step) in (2..).zip(&steps).filter(|&(_, &step)| step > 1) {
                    let spread = x.sizes()?.with(axis, ((x.dim(axis) - 1) * step + 1).max(0));
                    let update = SliceUpdate { axis, start: Dim::ZERO, step: step as isize };
                    x = Tensor::apply(update, &[&Tensor::zeros(spread, x.dtype()), &x])?;
                }
                x.conv(Role::Output, weight, None, options)
            })
        })
    }

    /// The convolution of two vectors, as in NumPy.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let product = Tensor::new([1.0f32, 2.0]).convolve(&Tensor::new([1.0f32, 3.0]), ConvolveMode::Full);
    /// assert_eq!(product.to_vec::<f32>()?, [1.0, 5.0, 6.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn convolve(&self, other: &Tensor, mode: ConvolveMode) -> Tensor {
        op("convolve", || {
            let (a, b) = (self.sizes()?, other.sizes()?);
            ensure!(a.len() == 1 && b.len() == 1, Shape, "{a} and {b} aren't both vectors");
            let (long, short) = if a[0].is_below(b[0])? { (other, self) } else { (self, other) };
            let (input, kernel) = (long.dim(0), short.dim(0));
            ensure!(!kernel.is_below(Dim::ONE)?, Shape, "one of {a} and {b} is empty");
            let (padding, output) = match mode {
                ConvolveMode::Full => (kernel - 1, input + kernel - 1),
                ConvolveMode::Same => (kernel / 2, input),
                ConvolveMode::Valid => (Dim::ZERO, input - kernel + 1),
            };
            let slides = vec![Slide { input, kernel, output, stride: 1, dilation: 1, padding }];
            let dtype = self.dtype().promote(other.dtype()).or_f32();
            let [x, weight] =
                [long, &short.flip(0)].map(|vector| vector.cast(dtype).reshape((1, 1, vector.dim(0))));
            let conv = Conv { gives: Role::Output, slides, groups: Dim::ONE, depth: Dim::ONE };
            Ok(conv.apply(&[&x, &weight])?.flatten(..))
        })
    }
}

/// How much of its result [`Tensor::convolve`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvolveMode {
    /// Every position where the vectors overlap.
    Full,
    /// The middle, as long as the longer vector.
    Same,
    /// Only the positions where they overlap completely.
    Valid,
}
