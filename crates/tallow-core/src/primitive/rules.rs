//! What a family of primitives must define, and what its rules are given.
//!
//! There is no rule for reverse mode. It runs `jvp` on placeholder tangents, which records a linear function
//! of them, and then runs `transpose` over that record backwards.

use std::ops::Add;

use super::{Multi, Primitive};
use crate::error::bail;
use crate::shape::Spec;
use crate::trace::{TensorMap, Tracing};
use crate::{Dim, Result, Tensor};

pub(crate) trait Rules {
    /// The name in spans and printed graphs.
    fn name(&self) -> &'static str;

    /// The shape and dtype of the result, or why these inputs don't fit.
    fn infer(&self, inputs: &[&Spec]) -> Result<Spec>;

    /// The output's tangent, with its shape and dtype, or `None` if that is zero. It must be linear in the
    /// inputs' tangents, of which at least one is given. It isn't asked for integer outputs.
    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>>;

    /// Gives each linear input its share of the output's cotangent. Only primitives that some `jvp` applies
    /// to a tangent need this.
    fn transpose(&self, _linear: &mut Transposition, _cotangent: &Tensor) -> Result<()> {
        not_linear(self.name())
    }

    /// The output for a whole batch, with the batch as its first axis.
    fn batch(&self, batch: &Batch) -> Result<Tensor>;
}

/// [`Rules`] for a primitive with any number of outputs.
pub(crate) trait MultiRules {
    fn name(&self) -> &'static str;
    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>>;

    /// The outputs from computed inputs, for back ends with no kernel of their own.
    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>>;

    fn transpose(&self, _linear: &mut Transposition, _cotangents: &[Option<Tensor>]) -> Result<()> {
        not_linear(self.name())
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>>;
}

pub(super) fn not_linear<T>(name: &str) -> Result<T> {
    bail!(Transform, "a derivative rule applies `{name}` to a tangent in a way that isn't linear")
}

/// A primitive's inputs and outputs, with the inputs' tangents. `None` is a tangent of zero.
pub(crate) struct Tangents<'a> {
    pub inputs: &'a [Tensor],
    pub outputs: &'a [Tensor],
    pub tangents: &'a [Option<Tensor>],
}

impl Tangents<'_> {
    pub fn output(&self) -> &Tensor {
        &self.outputs[0]
    }

    /// One input's contribution, if it has a tangent.
    pub fn term(&self, input: usize, linear: impl FnOnce(&Tensor) -> Tensor) -> Option<Tensor> {
        self.tangents[input].as_ref().map(linear)
    }

    /// The sum of the contributions that aren't zero.
    pub fn sum(terms: impl IntoIterator<Item = Option<Tensor>>) -> Option<Tensor> {
        terms.into_iter().flatten().reduce(Add::add)
    }

    pub fn or_zeros(&self, input: usize) -> Tensor {
        self.tangents[input].clone().unwrap_or_else(|| self.inputs[input].zeros_like())
    }

    /// The rule of a primitive that is linear in its float inputs taken together: apply it to their tangents.
    pub fn through(&self, primitive: impl Into<Primitive>) -> Result<Option<Tensor>> {
        let tangent = |(index, input): (usize, &Tensor)| {
            if input.dtype().is_differentiable() { self.or_zeros(index) } else { input.clone() }
        };
        let inputs: Vec<_> = self.inputs.iter().enumerate().map(tangent).collect();
        Tensor::apply(primitive, &inputs.iter().collect::<Vec<_>>()).map(Some)
    }

    /// Whether the result will be transposed, so that a [`Pullback`](super::Pullback) can stand for it.
    pub fn is_reverse(&self) -> bool {
        self.tangents.iter().flatten().any(|tangent| tangent.0.traces.are_linear())
    }

    /// Which inputs have tangents.
    pub fn wanted(&self) -> Vec<bool> {
        self.tangents.iter().map(Option::is_some).collect()
    }
}

/// The inputs of a primitive that is being transposed. Linear ones have a shape, but no value.
pub(crate) struct Transposition<'a> {
    pub inputs: &'a [Tensor],
    pub trace: &'a Tracing,
    pub cotangents: &'a mut TensorMap<Tensor>,
}

impl Transposition<'_> {
    pub fn is_linear(&self, input: usize) -> bool {
        self.trace.reaches(&self.inputs[input])
    }

    /// Adds to an input's cotangent, if that input is linear.
    pub fn give(&mut self, input: usize, cotangent: impl FnOnce() -> Tensor) {
        if self.is_linear(input) {
            self.cotangents.accumulate(&self.inputs[input], cotangent());
        }
    }

    /// Takes out an input's cotangent so far, for a rule that touches few elements to add to and give back.
    /// Reading a tensor piece by piece then costs the pieces, not the whole each time.
    pub fn take(&mut self, input: usize) -> Option<Tensor> {
        self.cotangents.remove(&self.inputs[input])
    }

    pub fn take_or_zeros(&mut self, input: usize) -> Tensor {
        self.take(input).unwrap_or_else(|| self.zeros(input))
    }

    pub fn zeros(&self, input: usize) -> Tensor {
        self.inputs[input].zeros_like()
    }
}

/// A primitive's inputs under `vmap`. Batched ones have the batch as an extra first axis.
pub(crate) struct Batch<'a> {
    pub inputs: &'a [Tensor],
    pub is_batched: &'a [bool],
    pub size: Dim,
}

impl Batch<'_> {
    /// An input with the batch axis, which is a broadcast view if the input is the same for all examples.
    pub fn spread(&self, input: usize) -> Tensor {
        let tensor = &self.inputs[input];
        if self.is_batched[input] { tensor.clone() } else { tensor.repeated_in_front(self.size) }
    }

    pub fn spread_all(&self) -> Vec<Tensor> {
        (0..self.inputs.len()).map(|input| self.spread(input)).collect()
    }

    /// The rule of a primitive that treats a leading axis as a batch: apply it to the spread inputs.
    pub fn through(&self, primitive: impl Into<Primitive>) -> Result<Tensor> {
        Tensor::apply(primitive, &self.spread_all().iter().collect::<Vec<_>>())
    }

    pub fn through_several(&self, primitive: impl Into<Multi>) -> Result<Vec<Tensor>> {
        Tensor::apply_several(primitive, &self.spread_all().iter().collect::<Vec<_>>())
    }
}
