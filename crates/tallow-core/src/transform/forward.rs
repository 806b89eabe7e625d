//! Forward mode.

use super::flat::watch;
use super::leaves::{derivatives_for, leaves, refilled, refilled_or_failed};
use crate::tensor::within;
use crate::trace::{Entry, Kind, TensorMap, Tracing};
use crate::{Tensor, Tree};

/// The value of `function` at `input`, and its derivative in the direction of `tangent`.
///
/// ```
/// # use tallow_core::*;
/// let (value, slope) = jvp(|x| x.pow(3), &Tensor::new(2.0f32), &Tensor::new(1.0f32));
/// assert_eq!((value.item::<f32>()?, slope.item::<f32>()?), (8.0, 12.0));
/// # Ok::<(), Error>(())
/// ```
///
/// A tangent may be [`absent`](Tensor::absent), for zero. Integer outputs get absent tangents.
#[track_caller]
pub fn jvp<X: Tree + Clone, Y: Tree + Clone>(
    function: impl FnOnce(&X) -> Y,
    input: &X,
    tangent: &X,
) -> (Y, Y) {
    let inputs = leaves(input);
    let tangents = within("jvp", || derivatives_for(&inputs, tangent));
    let trace = Tracing::start(Kind::Derivative);
    let wanted =
        (0..inputs.len()).map(|index| tangents.as_ref().is_ok_and(|tangents| tangents[index].is_some()));
    let tracers = watch(&trace, &inputs, wanted);
    let output = function(&refilled(input.clone(), tracers.iter().cloned()));
    let (tape, outputs) = (trace.finish(), leaves(&output));
    let or_default = |(tangent, output): (Option<Tensor>, &Tensor)| {
        tangent.unwrap_or_else(|| {
            if output.dtype().is_differentiable() { output.zeros_like() } else { Tensor::absent() }
        })
    };
    let tangents = tangents.map(|tangents| push_forward(&tape, &tracers, &tangents, &outputs));
    let tangents = tangents.map(|tangents| tangents.into_iter().zip(&outputs).map(or_default).collect());
    (output.clone(), refilled_or_failed(output, tangents))
}

/// The tangents of `outputs`, from those of the `tracers` that the tape starts from.
pub(super) fn push_forward(
    tape: &[Entry],
    tracers: &[Tensor],
    tangents: &[Option<Tensor>],
    outputs: &[Tensor],
) -> Vec<Option<Tensor>> {
    let mut known = TensorMap::default();
    for (tracer, tangent) in tracers.iter().zip(tangents) {
        tangent.iter().for_each(|tangent| known.insert(tracer, tangent.clone()));
    }
    for entry in tape {
        let given: Vec<_> = entry.inputs().iter().map(|input| known.get(input).cloned()).collect();
        let is_differentiable = |output: &Tensor| output.dtype().is_differentiable();
        if given.iter().all(Option::is_none) || !entry.outputs.iter().any(is_differentiable) {
            continue;
        }
        match entry.jvp(&given) {
            Ok(tangents) => {
                for (output, tangent) in
                    entry.outputs.iter().zip(tangents).filter(|(output, _)| is_differentiable(output))
                {
                    tangent.into_iter().for_each(|tangent| known.insert(output, tangent));
                }
            }
            Err(error) => known.replace_outputs(entry, Err(error)),
        }
    }
    outputs.iter().map(|output| known.get(output).cloned()).collect()
}
