//! Activation functions.
//!
//! Each branch of a `select` is kept finite where it isn't chosen, because its derivative is still computed
//! there, and zero times infinity is NaN.

use tallow_core::internal::op;
use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use super::norm::{expect_channels, per_channel};
use crate::checks::ensure;
use crate::module::{pathless_span, stateless_modules};
use crate::precision::in_full_precision;
use crate::{Init, Weights};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// An activation function with nothing to learn. At a kink, its gradient is PyTorch's.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let x = Tensor::new([-2.0f32, 3.0]);
/// assert_eq!(Activation::LeakyRelu { slope: 0.5 }.forward(&x).to_vec::<f32>()?, [-1.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Activation {
    /// `x`.
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `max(x, 0)²`.
    Relu2,
    /// `x` held between 0 and 6.
    Relu6,
    /// `x` above 0, else `slope * x`.
    LeakyRelu { slope: f64 },
    /// `x` above 0, else `alpha * (exp(x) - 1)`.
    Elu { alpha: f64 },
    /// `x` above 0, else `alpha * (exp(x / alpha) - 1)`.
    Celu { alpha: f64 },
    /// The ELU whose constants keep mean 0 and variance 1.
    Selu,
    /// [`Tensor::gelu`].
    Gelu,
    /// [`Tensor::gelu_tanh`].
    GeluTanh,
    /// `x * sigmoid(1.702 * x)`, the rougher approximation of GELU that CLIP was trained with.
    GeluSigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `log(sigmoid(x))`.
    LogSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `x` moved `lambda` toward 0, and no further.
    Softshrink { lambda: f64 },
    /// 0 within `lambda` of 0, else `x`.
    Hardshrink { lambda: f64 },
    /// `x` held between `low` and `high`.
    Hardtanh { low: f64, high: f64 },
    /// `relu6(x + 3) / 6`.
    Hardsigmoid,
    /// `x * hardsigmoid(x)`.
    Hardswish,
    /// 1 above `threshold`, else 0.
    Step { threshold: f64 },
    /// The first half of `axis`, times the sigmoid of the second.
    Glu { axis: isize },
    /// [`Tensor::softmax`] along `axis`.
    Softmax { axis: isize },
    /// [`Tensor::log_softmax`] along `axis`.
    LogSoftmax { axis: isize },
    /// The softmax of `-x` along `axis`.
    Softmin { axis: isize },
}

impl Activation {
    /// Applies the function.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = pathless_span!("activation");
        let precisely = |formula: &dyn Fn(&Tensor) -> Tensor| in_full_precision(x, formula);
        op("activation", || {
            Ok(match *self {
                Self::Identity => x.clone(),
                Self::Relu => x.relu(),
                Self::Relu2 => x.relu().square(),
                Self::Relu6 => hardtanh(x, 0.0, 6.0),
                Self::LeakyRelu { slope } => x.gt(0).select(x, x * slope),
                Self::Elu { alpha } => precisely(&|x| elu(x, alpha, 1.0)),
                Self::Celu { alpha } => {
                    ensure!(alpha != 0.0, InvalidInput, "CELU's alpha can't be 0");
                    precisely(&|x| elu(x, alpha, 1.0 / alpha))
                }
                Self::Selu => precisely(&|x| elu(x, SELU_ALPHA, 1.0) * SELU_SCALE),
                Self::Gelu => x.gelu(),
                Self::GeluTanh => x.gelu_tanh(),
                Self::GeluSigmoid => precisely(&|x| x * (x * 1.702).sigmoid()),
                Self::Silu => x.silu(),
                Self::Mish => precisely(&|x| x * softplus(x).tanh()),
                Self::Sigmoid => x.sigmoid(),
                Self::LogSigmoid => precisely(&|x| -softplus(&-x)),
                Self::Tanh => x.tanh(),
                Self::Softplus => precisely(&softplus),
                Self::Softsign => precisely(&|x| x / (x.abs() + 1)),
                Self::Softshrink { lambda } => x.abs().le(lambda).select(0, x - x.sign() * lambda),
                Self::Hardshrink { lambda } => x.abs().le(lambda).select(0, x),
                Self::Hardtanh { low, high } => hardtanh(x, low, high),
                Self::Hardsigmoid => precisely(&hardsigmoid),
                Self::Hardswish => precisely(&|x| x * hardsigmoid(x)),
                Self::Step { threshold } => precisely(&|x| x.gt(threshold).cast(x.dtype())),
                Self::Glu { axis } => {
                    let size = x.dim(axis);
                    ensure!((size % 2).get()? == 0, Shape, "GLU can't halve an axis of size {size}");
                    x.narrow(axis, 0, size / 2) * x.narrow(axis, size / 2, size / 2).sigmoid()
                }
                Self::Softmax { axis } => x.softmax(axis),
                Self::LogSoftmax { axis } => x.log_softmax(axis),
                Self::Softmin { axis } => (-x).softmax(axis),
            })
        })
    }
}

impl Tree for Activation {
    fn walk<'a>(&'a self, visitor: &mut dyn tallow_core::__macros::Visitor<'a>) {
        visitor.setting(self);
    }

    fn walk_mut(&mut self, _: &mut dyn FnMut(tallow_core::__macros::Leaf)) {}
}

fn elu(x: &Tensor, alpha: f64, rate: f64) -> Tensor {
    let is_positive = x.gt(0);
    is_positive.select(x, (is_positive.select(0, x) * rate).expm1() * alpha)
}

/// Unlike `clip`, this gives an element on a bound no gradient.
fn hardtanh(x: &Tensor, low: f64, high: f64) -> Tensor {
    x.le(low).select(low, x.ge(high).select(high, x))
}

fn hardsigmoid(x: &Tensor) -> Tensor {
    (hardtanh(x, -3.0, 3.0) + 3) / 6
}

/// Written without `abs` and `relu`, whose kinks would spoil the derivatives at 0.
pub(crate) fn softplus(x: &Tensor) -> Tensor {
    let is_positive = x.gt(0);
    is_positive.select(x, 0) + is_positive.select(-x, x).exp().log1p()
}

/// A leaky ReLU whose slope is learned.
#[derive(Tree, Clone, Debug)]
pub struct Prelu {
    weight: Tensor,
    path: LayerPath,
}

impl Prelu {
    /// Takes `weight` from `weights`: one slope, or one for each channel of `[batch, channels, ..]`.
    pub fn new(slopes: usize, weights: &Weights) -> Result<Prelu> {
        Ok(Prelu {
            weight: weights.get_or_init("weight", [slopes], Init::Constant(0.25))?,
            path: weights.path(),
        })
    }

    /// Applies the function.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("prelu", &self.path);
        op("prelu", || {
            let slope = match self.weight.dim(0).size()? {
                1 => self.weight.squeeze(0),
                channels => expect_channels(x, channels).map(|()| per_channel(&self.weight, x))?,
            };
            Ok(x.gt(0).select(x, x * slope))
        })
    }
}

stateless_modules!(Activation, Prelu);
