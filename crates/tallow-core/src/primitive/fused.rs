//! Primitives that exist for speed. Each is defined by a decomposition into the others, which tests its
//! kernel and serves any back end or dtype that has none.

use super::{Attention, Backward, Batch, Pullback, Reduction, Rules, Tangents};
use crate::error::ensure;
use crate::shape::{Spec, same_sizes};
use crate::trace::Traces;
use crate::transform::flat;
use crate::{Result, Tensor, keep};

/// All but attention work along the last axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fused {
    Softmax,
    LogSoftmax,
    /// Takes the input, a weight and a bias.
    LayerNorm {
        eps: f64,
    },
    /// Takes the input and a weight.
    RmsNorm {
        eps: f64,
    },
    /// Takes the input, and a cosine and a sine for each pair of its features.
    Rotate {
        interleaved: bool,
    },
    Attention(Attention),
}

impl Fused {
    /// Applies it. With no kernel, a function that is being recorded gets the decomposition, which its replays
    /// would otherwise have to build.
    pub fn of(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let fused = Tensor::apply(self, inputs)?;
        if fused.device().backend().has_kernel(&self, fused.dtype()) || Traces::recording().is_empty() {
            return Ok(fused);
        }
        let result = self.decompose(&inputs.iter().copied().cloned().collect::<Vec<_>>());
        match self {
            Self::Attention(attention) => attention.with_checked_segments(result, inputs),
            _ => Ok(result),
        }
    }

    /// The same function in plain primitives. Half types are computed in `f32`.
    pub fn decompose(&self, inputs: &[Tensor]) -> Tensor {
        let dtype = inputs[0].dtype();
        let inputs: Vec<_> = inputs.iter().map(|input| input.cast(input.dtype().widened())).collect();
        let x = &inputs[0];
        let result = match self {
            Self::Softmax => {
                let weights = (x - row_max(x)).exp();
                &weights / weights.sum(keep(-1))
            }
            Self::LogSoftmax => {
                let shifted = x - row_max(x);
                &shifted - shifted.exp().sum(keep(-1)).log()
            }
            Self::LayerNorm { eps } => {
                let centred = x - x.mean(keep(-1));
                &centred / (centred.square().mean(keep(-1)) + *eps).sqrt() * &inputs[1] + &inputs[2]
            }
            Self::RmsNorm { eps } => x / (x.square().mean(keep(-1)) + *eps).sqrt() * &inputs[1],
            Self::Rotate { interleaved } => {
                let (pairs, two) = (x.dim(-1) / 2, 2.into());
                let (split, axis) = if *interleaved { ([pairs, two], -1) } else { ([two, pairs], -2) };
                let ([a, b], cos, sin) =
                    ([0, 1].map(|part| x.unflatten(-1, split).get(axis, part)), &inputs[1], &inputs[2]);
                Tensor::stack(&[&a * cos - &b * sin, a * sin + b * cos], axis).flatten([-2, -1])
            }
            Self::Attention(attention) => attention.decompose(&inputs),
        };
        result.cast(dtype)
    }

    /// The inputs with which this primitive, or its backward pass, computes a whole batch. `None` if what a
    /// batch shares, a norm's parameters or attention's segments, differs between the examples.
    pub(super) fn batched_inputs(&self, batch: &Batch) -> Option<Vec<Tensor>> {
        let shared = match *self {
            Self::Softmax | Self::LogSoftmax | Self::Rotate { .. } => 0..0,
            Self::LayerNorm { .. } => 1..3,
            Self::RmsNorm { .. } => 1..2,
            Self::Attention(Attention { has_bias, has_segments, .. }) => {
                3 + usize::from(has_bias)..3 + usize::from(has_bias) + usize::from(has_segments)
            }
        };
        let batched = |input: usize| match shared.contains(&input) {
            true => (!batch.is_batched[input]).then(|| batch.inputs[input].clone()),
            false => Some(batch.spread(input)),
        };
        (0..batch.inputs.len()).map(batched).collect()
    }
}

/// The largest element of each row, and -inf for an empty one. Subtracting it keeps `exp` from overflowing.
pub(super) fn row_max(x: &Tensor) -> Tensor {
    x.stop_gradient().reduce(Reduction::Max, &keep(-1)).unwrap_or_else(Tensor::from)
}

impl Rules for Fused {
    fn name(&self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::LogSoftmax => "log_softmax",
            Self::LayerNorm { .. } => "layer_norm",
            Self::RmsNorm { .. } => "rms_norm",
            Self::Rotate { .. } => "rotate",
            Self::Attention(_) => "attention",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        if let Self::Attention(attention) = self {
            return attention.infer(inputs);
        }
        let x = &inputs[0].shape;
        ensure!(!x.is_empty(), Shape, "a scalar has no axis to normalise");
        if let Self::Rotate { .. } = self {
            let depth = x[x.len() - 1];
            ensure!((depth / 2 * 2).equals(depth)?, Shape, "the last axis of {x} doesn't split into pairs");
            for Spec { shape, .. } in &inputs[1..] {
                ensure!(
                    same_sizes(shape, &x.with(x.len() - 1, depth / 2))?,
                    Shape,
                    "the angles {shape} don't fit {x}"
                );
            }
            return Ok(inputs[0].clone());
        }
        for (Spec { shape, .. }, role) in inputs[1..].iter().zip(["weight", "bias"]) {
            let fits = same_sizes(shape, &x[x.len() - 1..])?;
            ensure!(fits, Shape, "the {role} {shape} doesn't match the last axis of {x}");
        }
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        if !at.is_reverse() {
            return Ok(
                flat::jvp(|inputs| Ok(vec![self.decompose(inputs)]), at.inputs, at.tangents)?.remove(0)
            );
        }
        let (backward, residuals) = (Backward::new(*self, &at.wanted()), [at.inputs, at.outputs].concat());
        let transpose = move |cotangent: &[Option<Tensor>]| {
            let inputs: Vec<_> = residuals.iter().chain(cotangent.iter().flatten()).collect();
            let mut results = backward.apply(&inputs)?.into_iter();
            Ok((0..residuals.len() - 1)
                .map(|input| backward.wants(input).then(|| results.next()).flatten())
                .collect())
        };
        Ok(Pullback::tangents(at, transpose)?.remove(0))
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        match self.batched_inputs(batch) {
            Some(inputs) => Tensor::apply(*self, &inputs.iter().collect::<Vec<_>>()),
            None => Ok(flat::vmap(|inputs| Ok(vec![self.decompose(inputs)]), batch)?.remove(0)),
        }
    }
}
