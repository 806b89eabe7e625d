//! Vectorising a function of one example.

use super::flat::examples;
use super::leaves::{leaves, refilled_or_failed};
use super::mapped_axes::{MappedAxes, axis_of_each_tensor};
use crate::error::{bail, ensure};
use crate::primitive::Batch;
use crate::tensor::within;
use crate::trace::{Entry, Kind, TensorMap, Tracing};
use crate::{Dim, Result, Tensor, Tree};

/// Applies a function of one example to a whole batch, as batched kernels and not a loop.
///
/// `in_axes` says along which axis of `input` the examples lie, and `out_axes` where that axis goes in the
/// result. See [`MappedAxes`]. The function runs once, on tensors that have no values to read.
///
/// ```
/// # use tallow_core::*;
/// let (rows, weights) = (Tensor::arange(6).reshape([3, 2]), Tensor::new([10i64, 1]));
/// let dots = vmap(|(row, weights)| (row * weights).sum(..), &(rows, weights), (0, None), 0);
/// assert_eq!(dots.to_vec::<i64>()?, [1, 23, 45]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn vmap<X: Tree + Clone, Y: Tree>(
    function: impl FnOnce(&X) -> Y,
    input: &X,
    in_axes: impl MappedAxes,
    out_axes: impl MappedAxes,
) -> Y {
    let trace = Tracing::start(Kind::Batch);
    let prepared = within("vmap", || {
        let (inputs, is_batched, size) = batch_first(&leaves(input), &axis_of_each_tensor(input, &in_axes)?)?;
        let tracers = examples(&trace, &Batch { inputs: &inputs, is_batched: &is_batched, size })?;
        Ok((inputs, is_batched, size, tracers))
    });
    // Even after a mistake the function must run, since only it can make a `Y` to carry the error.
    let tracers = prepared.as_ref().map(|(.., tracers)| tracers.clone()).map_err(Clone::clone);
    let output = function(&refilled_or_failed(input.clone(), tracers));
    let tape = trace.finish();
    let batched = prepared.map(|(inputs, is_batched, size, tracers)| {
        let batched =
            replay_batched(&tape, &tracers, &Batch { inputs: &inputs, is_batched: &is_batched, size });
        (batched, size, tracers)
    });
    let outputs = within("vmap", || {
        let (batched, size, _tracers) = batched?;
        let place = |(example, axis): (&Tensor, Option<i32>)| match (batched.get(example), axis) {
            (Some(all), Some(axis)) => Ok(all.moveaxis(0, axis)),
            (None, Some(axis)) => Ok(example.repeated_in_front(size).moveaxis(0, axis)),
            (None, None) => Ok(example.clone()),
            (Some(_), None) => bail!(Transform, "an output with no axis depends on the mapped inputs"),
        };
        output.tensors().into_iter().zip(axis_of_each_tensor(&output, &out_axes)?).map(place).collect()
    });
    refilled_or_failed(output, outputs)
}

/// The inputs with their mapped axes moved to the front, which of them have one, and its size.
fn batch_first(inputs: &[Tensor], axes: &[Option<i32>]) -> Result<(Vec<Tensor>, Vec<bool>, Dim)> {
    let (mut moved, mut is_batched, mut size) = (Vec::new(), Vec::new(), None);
    for (input, axis) in inputs.iter().zip(axes) {
        let axis = axis.filter(|_| !input.is_absent());
        let input =
            axis.map_or_else(|| input.clone(), |axis| input.moveaxis(axis, 0).frozen(input.is_frozen()));
        if axis.is_some() {
            let found = input.sizes()?[0];
            let expected = *size.get_or_insert(found);
            ensure!(found.equals(expected)?, Shape, "the mapped axes have sizes {expected} and {found}");
        }
        is_batched.push(axis.is_some());
        moved.push(input);
    }
    let Some(size) = size else { bail!(Transform, "no input has a mapped axis") };
    Ok((moved, is_batched, size))
}

/// The batched form of each tensor on the tape.
pub(super) fn replay_batched(tape: &[Entry], tracers: &[Tensor], batch: &Batch) -> TensorMap<Tensor> {
    let mut batched = TensorMap::default();
    for (index, tracer) in tracers.iter().enumerate().filter(|(index, _)| batch.is_batched[*index]) {
        batched.insert(tracer, batch.inputs[index].clone());
    }
    for entry in tape {
        let is_batched: Vec<_> = entry.inputs().iter().map(|input| batched.contains(input)).collect();
        let inputs: Vec<_> = entry.inputs().iter().map(|input| batched.replacement(input)).collect();
        let outputs = inputs.iter().try_for_each(Tensor::check).and_then(|()| {
            entry.batch(&Batch { inputs: &inputs, is_batched: &is_batched, size: batch.size })
        });
        batched.replace_outputs(entry, outputs);
    }
    batched
}
