//! The transforms over plain lists of tensors, for the rules of primitives that are defined by a function.

use super::forward::push_forward;
use super::reverse::Recording;
use super::vmap::replay_batched;
use crate::error::ensure;
use crate::primitive::Batch;
use crate::shape::{Spec, same_sizes};
use crate::trace::{Kind, Tracing};
use crate::{Result, Tensor};

/// The tangents of the outputs of `function`.
pub(crate) fn jvp(
    function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    inputs: &[Tensor],
    tangents: &[Option<Tensor>],
) -> Result<Vec<Option<Tensor>>> {
    let trace = Tracing::start(Kind::Derivative);
    let tracers = watch(&trace, inputs, tangents.iter().map(Option::is_some));
    let outputs = function(&tracers)?;
    outputs.iter().try_for_each(Tensor::check)?;
    Ok(push_forward(&trace.finish(), &tracers, tangents, &outputs))
}

/// The cotangents of the `wanted` inputs of `function`.
pub(crate) fn vjp(
    function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    inputs: &[Tensor],
    wanted: &[bool],
    cotangents: &[Option<Tensor>],
) -> Result<Vec<Option<Tensor>>> {
    let trace = Tracing::start(Kind::Derivative);
    let tracers = watch(&trace, inputs, wanted.iter().copied());
    let outputs = function(&tracers)?;
    outputs.iter().try_for_each(Tensor::check)?;
    Ok(Recording::new(trace, tracers, outputs).pull_back(cotangents))
}

/// The outputs of `function` for a whole batch, each with the batch as its first axis.
pub(crate) fn vmap(
    function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    batch: &Batch,
) -> Result<Vec<Tensor>> {
    let trace = Tracing::start(Kind::Batch);
    let tracers = examples(&trace, batch)?;
    let outputs = function(&tracers)?;
    let batched = replay_batched(&trace.finish(), &tracers, batch);
    Ok(outputs
        .iter()
        .map(|output| batched.get(output).cloned().unwrap_or_else(|| output.repeated_in_front(batch.size)))
        .collect())
}

/// The inputs, with a tracer in place of each that is wanted and can be differentiated.
pub(super) fn watch(trace: &Tracing, inputs: &[Tensor], wanted: impl Iterator<Item = bool>) -> Vec<Tensor> {
    let watch = |(input, wanted): (&Tensor, bool)| {
        if wanted && input.dtype().is_differentiable() { trace.watch(input) } else { input.clone() }
    };
    inputs.iter().zip(wanted).map(watch).collect()
}

/// The inputs, with a placeholder for one example in place of each that is batched.
pub(super) fn examples(trace: &Tracing, batch: &Batch) -> Result<Vec<Tensor>> {
    let example = |(input, &is_batched): (&Tensor, &bool)| {
        if !is_batched {
            return Ok(input.clone());
        }
        Ok(trace.placeholder(Spec { shape: input.sizes()?[1..].into(), dtype: input.dtype() }, input))
    };
    batch.inputs.iter().zip(batch.is_batched).map(example).collect()
}

/// A tangent or cotangent that a user gave for `primal`, with its dtype; `None` if it doesn't count.
pub(crate) fn derivative_for(primal: &Tensor, given: &Tensor) -> Result<Option<Tensor>> {
    if given.is_absent() || primal.is_absent() || !primal.dtype().is_differentiable() {
        return Ok(None);
    }
    let (expected, found) = (primal.sizes()?, given.sizes()?);
    ensure!(
        same_sizes(expected, found)?,
        Shape,
        "a tensor of shape {expected} is given a derivative of shape {found}"
    );
    Ok(Some(given.cast(primal.dtype())))
}
