//! Softmax and the norms.

use crate::primitive::Fused;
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
        Ok(Tensor::apply(fused, &[&rows])?.transpose(axis, -1))
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, which `weight` and `bias`
    /// are as long as. The result has this tensor's dtype.
    #[track_caller]
    pub fn layer_norm(&self, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Tensor {
        op("layer_norm", || {
            let x = self.cast(self.dtype().or_f32());
            Tensor::apply(Fused::LayerNorm { eps }, &[&x, &x.per_feature(weight, 1), &x.per_feature(bias, 0)])
        })
    }

    /// `x / sqrt(mean(x²) + eps) * weight` along the last axis, which `weight` is as long as. The result
    /// has this tensor's dtype.
    #[track_caller]
    pub fn rms_norm(&self, weight: Option<&Tensor>, eps: f64) -> Tensor {
        op("rms_norm", || {
            let x = self.cast(self.dtype().or_f32());
            Tensor::apply(Fused::RmsNorm { eps }, &[&x, &x.per_feature(weight, 1)])
        })
    }

    /// A norm's weight or bias, in the dtype that the norm is computed in.
    fn per_feature(&self, given: Option<&Tensor>, default: i32) -> Tensor {
        let dtype = self.dtype().widened();
        given.map_or_else(|| Tensor::full([self.dim(-1)], default, dtype), |given| given.cast(dtype))
    }

    /// Scales to unit Euclidean length along an axis. Lengths under 1e-12 count as 1e-12, as in PyTorch.
    #[track_caller]
    pub fn normalize(&self, axis: impl Axis) -> Tensor {
        self.in_full_precision("normalize", |x| {
            let squares = x.axis(axis).map_or_else(Tensor::from, |axis| x.square().sum(keep(axis)));
            x / squares.maximum(1e-24).sqrt()
        })
    }
}
