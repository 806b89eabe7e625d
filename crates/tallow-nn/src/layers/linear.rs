//! Fully connected layers.

use tallow_core::internal::op;
use tallow_core::{LayerPath, Result, Tensor, Tree, Weight, layer_span};

use crate::lora::Adapter;
use crate::module::stateless_modules;
use crate::{Init, Weights};

/// `x · weightᵀ + bias`, with `weight` as `[outputs, inputs]`. The weight may be quantized, and a
/// [`Lora`](crate::Lora) can adapt it.
#[derive(Tree, Clone, Debug)]
pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
    #[tree(flatten)]
    adapter: Option<Adapter>,
    path: LayerPath,
}

impl Linear {
    /// Takes `weight` and `bias` from `weights`.
    pub fn new(inputs: usize, outputs: usize, weights: &Weights) -> Result<Linear> {
        Linear::build(inputs, outputs, Some(Init::for_fan_in(inputs)), weights)
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(inputs: usize, outputs: usize, weights: &Weights) -> Result<Linear> {
        Linear::build(inputs, outputs, None, weights)
    }

    pub(super) fn build(
        inputs: usize,
        outputs: usize,
        bias: Option<Init>,
        weights: &Weights,
    ) -> Result<Linear> {
        let weight = weights.matrix("weight", [outputs, inputs], Init::for_fan_in(inputs))?;
        let bias = bias.map(|init| weights.get_or_init("bias", [outputs], init)).transpose()?;
        let path = weights.path();
        let (weight, adapter) = match &weights.adapting {
            Some(adapting) => adapting.adapt(weight, &path)?,
            None => (weight, None),
        };
        Ok(Linear { weight, bias, adapter, path })
    }

    /// The `[outputs, inputs]` matrix, without an adapter's share.
    pub fn weight(&self) -> &Weight {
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
        let output = with_bias(times_transposed(x, &self.weight, &self.path), self.bias.as_ref());
        match &self.adapter {
            Some(adapter) => adapter.forward(x).cast(output.dtype()) + output,
            None => output,
        }
    }
}

/// `first · weight[o] · second + bias[o]` for each output `o`.
#[derive(Tree, Clone, Debug)]
pub struct Bilinear {
    weight: Tensor,
    bias: Option<Tensor>,
    path: LayerPath,
}

impl Bilinear {
    /// Takes `weight`, as `[outputs, first, second]`, and `bias` from `weights`.
    pub fn new(first: usize, second: usize, outputs: usize, weights: &Weights) -> Result<Bilinear> {
        let layer = Bilinear::without_bias(first, second, outputs, weights)?;
        Ok(Bilinear { bias: Some(weights.get_or_init("bias", [outputs], Init::for_fan_in(first))?), ..layer })
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(first: usize, second: usize, outputs: usize, weights: &Weights) -> Result<Bilinear> {
        let weight = weights.get_or_init("weight", [outputs, first, second], Init::for_fan_in(first))?;
        Ok(Bilinear { weight, bias: None, path: weights.path() })
    }

    /// Maps `[.., first]` and `[.., second]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, first: &Tensor, second: &Tensor) -> Tensor {
        let _span = layer_span!("bilinear", &self.path);
        op("bilinear", || {
            let [outputs, width, _] = self.weight.dims();
            let rows = project(second, &self.weight.flatten(..2), None).unflatten(-1, [outputs, width]);
            let product = rows.matmul(&first.unsqueeze(-1)).squeeze(-1);
            Ok(self.bias.iter().fold(product, |product, bias| product + bias))
        })
    }
}

stateless_modules!(Linear);

#[track_caller]
pub(super) fn project(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
    with_bias(x.matmul(&weight.t()), bias)
}

#[track_caller]
pub(super) fn times_transposed(x: &Tensor, weight: &Weight, path: &LayerPath) -> Tensor {
    match weight.as_quantized() {
        Some(quantized) => {
            let _span = layer_span!("qmatmul", path);
            quantized.project(x)
        }
        None => x.matmul(&weight.to_tensor().t()),
    }
}

#[track_caller]
fn with_bias(product: Tensor, bias: Option<&Tensor>) -> Tensor {
    match bias {
        Some(bias) => product + bias,
        None => product,
    }
}
