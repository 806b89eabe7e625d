//! Norms over the last axis.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use crate::Weights;

/// Gives each vector mean 0 and variance 1, then a learned scale and shift.
#[derive(Tree, Clone, Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Option<Tensor>,
    #[tree(static)]
    eps: f64,
    path: LayerPath,
}

impl LayerNorm {
    /// Takes `weight` and `bias` from `weights`, or `gamma` and `beta` as the first BERT checkpoints name them.
    pub fn new(width: usize, eps: f64, weights: &Weights) -> Result<LayerNorm> {
        let (scale, shift) = if weights.contains("gamma") { ("gamma", "beta") } else { ("weight", "bias") };
        let (weight, bias) = (weights.get(scale, [width])?, Some(weights.get(shift, [width])?));
        Ok(LayerNorm { weight, bias, eps, path: weights.path() })
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(width: usize, eps: f64, weights: &Weights) -> Result<LayerNorm> {
        Ok(LayerNorm { weight: weights.get("weight", [width])?, bias: None, eps, path: weights.path() })
    }

    /// Normalises `[.., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("layer_norm", &self.path);
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Gives each vector a root mean square of 1, then a learned scale.
#[derive(Tree, Clone, Debug)]
pub struct RmsNorm {
    weight: Tensor,
    #[tree(static)]
    eps: f64,
    path: LayerPath,
}

impl RmsNorm {
    /// Takes `weight` from `weights`.
    pub fn new(width: usize, eps: f64, weights: &Weights) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: weights.get("weight", [width])?, eps, path: weights.path() })
    }

    /// Normalises `[.., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("rms_norm", &self.path);
        x.rms_norm(Some(&self.weight), self.eps)
    }
}
