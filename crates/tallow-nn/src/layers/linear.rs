//! Fully connected layers.

use tallow_core::internal::op;
use tallow_core::{LayerPath, Result, Tensor, Tree, Weight, layer_span};

use super::sharding::Sharding;
use crate::lora::Adapter;
use crate::module::stateless_modules;
use crate::{Init, Split, Weights};

/// `x · weightᵀ + bias`, with `weight` as `[outputs, inputs]`. The weight may be quantized, and a
/// [`Lora`](crate::Lora) can adapt it.
///
/// In a sharded model a plain layer is replicated: every rank holds all of it. See [`Split`] for the other kinds.
#[derive(Tree, Clone, Debug)]
pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
    #[tree(flatten)]
    adapter: Option<Adapter>,
    #[tree(static)]
    sharding: Option<Sharding>,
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

    /// A layer of which each rank holds some of the outputs. It takes the whole input, and gives its own outputs.
    pub fn column_parallel(
        inputs: usize,
        outputs: &Split,
        has_bias: bool,
        weights: &Weights,
    ) -> Result<Linear> {
        let bias = has_bias.then_some(Init::for_fan_in(inputs));
        let layer = Linear::build(inputs, outputs.total(), bias, &weights.split(outputs, 0))?;
        Ok(Linear { sharding: Sharding::Outputs(outputs.clone()).unless_alone(), ..layer })
    }

    /// A layer that takes each rank's own part of the inputs, and gives every rank the whole output.
    ///
    /// A rank holds the weights of its inputs, the products are summed, and then the bias is added.
    ///
    /// A quantized layer gathers the inputs instead, holds some of the outputs, and gathers those. That fits blocks
    /// of any length, and gives the very bits that one process does. A sum in another order wouldn't do: the next
    /// layer rounds its input to 8 bits, which turns the last bit of a sum into other tokens.
    pub fn row_parallel(inputs: &Split, outputs: usize, has_bias: bool, weights: &Weights) -> Result<Linear> {
        let (width, init) = (inputs.total(), Init::for_fan_in(inputs.total()));
        if weights.is_quantized("weight", width) {
            let outputs = Split::even(outputs, inputs.group());
            let layer = Linear::column_parallel(width, &outputs, has_bias, weights)?;
            return Ok(Linear {
                sharding: Sharding::Gathered { inputs: inputs.clone(), outputs }.unless_alone(),
                ..layer
            });
        }
        let layer = Linear::without_bias(width, outputs, &weights.split(inputs, 1))?;
        let bias = has_bias.then(|| weights.get_or_init("bias", [outputs], init)).transpose()?;
        Ok(Linear { bias, sharding: Sharding::Inputs(inputs.clone()).unless_alone(), ..layer })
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
            Some(adapting) => adapting.adapt(weight, [outputs, inputs], weights.shard, &path)?,
            None => (weight, None),
        };
        Ok(Linear { weight, bias, adapter, sharding: None, path })
    }

    /// The `[outputs, inputs]` matrix, without an adapter's share. A sharded layer has only this rank's part.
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
        match &self.sharding {
            None => self.apply(x),
            Some(Sharding::Outputs(outputs)) => self.own_outputs(x, outputs),
            Some(Sharding::Gathered { inputs, outputs }) => {
                outputs.gather(&self.own_outputs(&inputs.gather(x), outputs))
            }
            Some(Sharding::Inputs(inputs)) => {
                let (mut part, group) = (Linear { bias: None, ..self.clone() }, inputs.group());
                part.adapter.iter_mut().for_each(|adapter| adapter.up = group.sum_gradients(&adapter.up));
                with_bias(group.sum_partials(&part.apply(x)), self.bias.as_ref())
            }
        }
    }

    #[track_caller]
    fn own_outputs(&self, x: &Tensor, outputs: &Split) -> Tensor {
        let (mut part, group) = (self.clone(), outputs.group());
        for rows in [&mut part.weight as &mut dyn Tree, &mut part.bias] {
            rows.for_each_tensor_mut(&mut |rows| *rows = outputs.tied(rows));
        }
        if let Some(adapter) = &mut part.adapter {
            (adapter.down, adapter.up) = (group.sum_gradients(&adapter.down), outputs.tied(&adapter.up));
        }
        part.apply(&group.sum_gradients(x))
    }

    #[track_caller]
    fn apply(&self, x: &Tensor) -> Tensor {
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
