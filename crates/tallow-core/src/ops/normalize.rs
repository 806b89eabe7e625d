//! Softmax and the norms.

use super::several;
use crate::error::ensure;
use crate::primitive::Fused;
use crate::shape::same_sizes;
use crate::tensor::op;
use crate::{Axis, Result, Tensor, keep};

impl Tensor {
    /// Exponentials that sum to 1 along an axis.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::new([1000.0f32, 1000.0]).softmax(-1).to_vec::<f32>()?, [0.5, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn softmax(&self, axis: impl Axis) -> Tensor {
        op("softmax", || self.fused_along(self.axis(axis)?, Fused::Softmax))
    }

    /// The logarithm of [`softmax`](Tensor::softmax), accurate where that underflows.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Axis) -> Tensor {
        op("log_softmax", || self.fused_along(self.axis(axis)?, Fused::LogSoftmax))
    }

    fn fused_along(&self, axis: usize, fused: Fused) -> Result<Tensor> {
        let rows = self.cast(self.dtype().or_f32()).transpose(axis, -1);
        Ok(fused.of(&[&rows])?.transpose(axis, -1))
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, which `weight` and `bias`
    /// are as long as. The result has this tensor's dtype.
    #[track_caller]
    pub fn layer_norm(&self, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Tensor {
        op("layer_norm", || {
            let x = self.cast(self.dtype().or_f32());
            Fused::LayerNorm { eps }.of(&[&x, &x.per_feature(weight, 1), &x.per_feature(bias, 0)])
        })
    }

    /// `x / sqrt(mean(x²) + eps) * weight` along the last axis, which `weight` is as long as. The result
    /// has this tensor's dtype.
    #[track_caller]
    pub fn rms_norm(&self, weight: Option<&Tensor>, eps: f64) -> Tensor {
        op("rms_norm", || {
            let x = self.cast(self.dtype().or_f32());
            Fused::RmsNorm { eps }.of(&[&x, &x.per_feature(weight, 1)])
        })
    }

    /// A norm's weight or bias, in the dtype that the norm is computed in.
    fn per_feature(&self, given: Option<&Tensor>, default: i32) -> Tensor {
        let dtype = self.dtype().widened();
        given.map_or_else(|| Tensor::full([self.dim(-1)], default, dtype), |given| given.cast(dtype))
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias` for each channel of `[batch, channels, ..]`.
    /// Training takes the statistics from [`channel_moments`](Tensor::channel_moments), and inference takes
    /// running ones. The result has this tensor's dtype.
    #[track_caller]
    pub fn batch_norm(
        &self,
        mean: &Tensor,
        variance: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Tensor {
        op("batch_norm", || {
            let (x, shape) = (self.with_channels()?, self.sizes()?);
            let per_channel = |values: &Tensor, role: &str| {
                let given = values.sizes()?;
                ensure!(
                    same_sizes(given, &shape[1..2])?,
                    Shape,
                    "the {role} {given} doesn't match axis 1 of {shape}"
                );
                values.cast(x.dtype()).along(1, shape.len())
            };
            let mut scale = (per_channel(variance, "variance")? + eps).rsqrt();
            if let Some(weight) = weight {
                scale *= per_channel(weight, "weight")?;
            }
            let mut y = (&x - per_channel(mean, "mean")?) * scale;
            if let Some(bias) = bias {
                y += per_channel(bias, "bias")?;
            }
            Ok(y.cast(self.dtype().or_f32()))
        })
    }

    /// The mean and the biased variance of each channel of `[batch, channels, ..]`, in at least `f32`.
    #[track_caller]
    pub fn channel_moments(&self) -> (Tensor, Tensor) {
        several("channel_moments", || {
            let x = self.with_channels()?;
            let others: Vec<_> = (0..x.rank()).filter(|&axis| axis != 1).collect();
            let mean = x.mean(keep(&others));
            Ok([mean.flatten(..), (x - mean).square().mean(&others)])
        })
        .into()
    }

    /// `[batch, channels, ..]`, in the dtype that a norm is computed in.
    fn with_channels(&self) -> Result<Tensor> {
        let shape = self.sizes()?;
        ensure!(shape.len() >= 2, Shape, "the input {shape} isn't [batch, channels, ..]");
        Ok(self.cast(self.dtype().or_f32().widened()))
    }

    /// Scales to unit Euclidean length along an axis. Lengths under 1e-12 count as 1e-12, as in PyTorch.
    #[track_caller]
    pub fn normalize(&self, axis: impl Axis) -> Tensor {
        self.in_full_precision("normalize", |x| x / x.square().sum(keep([axis])).maximum(1e-24).sqrt())
    }
}
