//! Convolutions over `[batch, channels, positions..]`.

use tallow_core::{ConvOptions, Extents, LayerPath, Result, Tensor, Tree, layer_span};

use crate::checks::ensure;
use crate::{Context, Init, Module, Weights};

/// A convolution, or a transposed one, along `N` axes.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let conv = Conv2d::new(3, 8, [3, 3], &Weights::random(0))?.stride(2).padding(1);
/// assert_eq!(conv.forward(&Tensor::ones([1, 3, 32, 32], DType::F32)).shape()?, [1, 8, 16, 16]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Conv<const N: usize, const IS_TRANSPOSED: bool> {
    weight: Tensor,
    bias: Option<Tensor>,
    #[tree(static)]
    options: ConvOptions,
    path: LayerPath,
}

/// A convolution over `[batch, channels, length]`.
pub type Conv1d = Conv<1, false>;
/// A convolution over `[batch, channels, height, width]`.
pub type Conv2d = Conv<2, false>;
/// A convolution over `[batch, channels, depth, height, width]`.
pub type Conv3d = Conv<3, false>;
/// A transposed convolution over `[batch, channels, length]`.
pub type ConvTranspose1d = Conv<1, true>;
/// A transposed convolution over `[batch, channels, height, width]`.
pub type ConvTranspose2d = Conv<2, true>;
/// A transposed convolution over `[batch, channels, depth, height, width]`.
pub type ConvTranspose3d = Conv<3, true>;

impl<const N: usize, const IS_TRANSPOSED: bool> Conv<N, IS_TRANSPOSED> {
    /// Takes `weight` and `bias` from `weights`. The weight is `[outputs, inputs, kernel..]`, or
    /// `[inputs, outputs, kernel..]` if transposed.
    pub fn new(inputs: usize, outputs: usize, kernel: [usize; N], weights: &Weights) -> Result<Self> {
        Self::grouped(inputs, outputs, kernel, 1, true, weights)
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(
        inputs: usize,
        outputs: usize,
        kernel: [usize; N],
        weights: &Weights,
    ) -> Result<Self> {
        Self::grouped(inputs, outputs, kernel, 1, false, weights)
    }

    /// Splits the channels into groups that don't mix, which divides the weight's second axis by `groups`.
    pub fn grouped(
        inputs: usize,
        outputs: usize,
        kernel: [usize; N],
        groups: usize,
        has_bias: bool,
        weights: &Weights,
    ) -> Result<Self> {
        const { assert!(1 <= N && N <= 3, "a convolution has 1 to 3 axes") };
        let splits = [inputs, outputs].iter().all(|channels| channels.checked_rem(groups) == Some(0));
        ensure!(
            splits,
            InvalidInput,
            "{inputs} and {outputs} channels don't both split into {groups} groups"
        );
        let channels = if IS_TRANSPOSED { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        let init =
            Init::for_fan_in(kernel.iter().fold(channels[1], |fan_in, &size| fan_in.saturating_mul(size)));
        Ok(Self {
            weight: weights.get_or_init("weight", [&channels[..], &kernel].concat(), init)?,
            bias: has_bias.then(|| weights.get_or_init("bias", [outputs], init)).transpose()?,
            options: ConvOptions::new().groups(groups),
            path: weights.path(),
        })
    }

    /// See [`ConvOptions::stride`].
    pub fn stride(self, stride: impl Extents) -> Self {
        Self { options: self.options.stride(stride), ..self }
    }

    /// See [`ConvOptions::padding`].
    pub fn padding(self, padding: impl Extents) -> Self {
        Self { options: self.options.padding(padding), ..self }
    }

    /// See [`ConvOptions::uneven_padding`].
    pub fn uneven_padding(self, before: impl Extents, after: impl Extents) -> Self {
        Self { options: self.options.uneven_padding(before, after), ..self }
    }

    /// See [`ConvOptions::dilation`].
    pub fn dilation(self, dilation: impl Extents) -> Self {
        Self { options: self.options.dilation(dilation), ..self }
    }

    /// The kernels.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The `[outputs]` bias, if there is one.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// Maps `[batch, inputs, ..]` to `[batch, outputs, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        macro_rules! run {
            ($span:literal, $op:ident) => {{
                let _span = layer_span!($span, &self.path);
                x.$op(&self.weight, self.bias.as_ref(), &self.options)
            }};
        }
        match (N, IS_TRANSPOSED) {
            (1, false) => run!("conv1d", conv1d),
            (2, false) => run!("conv2d", conv2d),
            (_, false) => run!("conv3d", conv3d),
            (1, true) => run!("conv_transpose1d", conv_transpose1d),
            (2, true) => run!("conv_transpose2d", conv_transpose2d),
            (_, true) => run!("conv_transpose3d", conv_transpose3d),
        }
    }
}

impl<const N: usize> Conv<N, false> {
    /// See [`ConvOptions::same_padding`].
    pub fn same_padding(self) -> Self {
        Self { options: self.options.same_padding(), ..self }
    }
}

impl<const N: usize> Conv<N, true> {
    /// See [`ConvOptions::output_padding`].
    pub fn output_padding(self, padding: impl Extents) -> Self {
        Self { options: self.options.output_padding(padding), ..self }
    }
}

impl<const N: usize, const IS_TRANSPOSED: bool> Module for Conv<N, IS_TRANSPOSED> {
    fn forward(&self, x: &Tensor, _: &mut Context) -> Tensor {
        self.forward(x)
    }
}
