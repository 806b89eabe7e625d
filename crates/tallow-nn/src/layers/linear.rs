//! The fully connected layer.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use crate::Weights;

/// `x · weightᵀ + bias`, with `weight` as `[outputs, inputs]`.
#[derive(Tree, Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
    path: LayerPath,
}

impl Linear {
    /// Takes `weight` and `bias` from `weights`.
    pub fn new(inputs: usize, outputs: usize, weights: &Weights) -> Result<Linear> {
        let layer = Linear::without_bias(inputs, outputs, weights)?;
        Ok(Linear { bias: Some(weights.get("bias", [outputs])?), ..layer })
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(inputs: usize, outputs: usize, weights: &Weights) -> Result<Linear> {
        Ok(Linear { weight: weights.get("weight", [outputs, inputs])?, bias: None, path: weights.path() })
    }

    /// The `[outputs, inputs]` matrix.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The `[outputs]` bias, if there is one.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("linear", &self.path);
        let product = x.matmul(&self.weight.t());
        match &self.bias {
            Some(bias) => product + bias,
            None => product,
        }
    }
}
