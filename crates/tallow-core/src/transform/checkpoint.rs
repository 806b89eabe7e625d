//! Trading computation for memory in the backward pass.

use std::sync::Arc;

use super::flat;
use super::leaves::leaves;
use crate::graph::Graph;
use crate::primitive::{Derivative, Identity, Overridden};
use crate::tensor::within;
use crate::trace::{Kind, Tracing};
use crate::{Result, Tensor, Tree};

/// Calls `function`, but keeps none of its intermediate values for the backward pass, which computes them again.
///
/// The function may capture tensors that are being differentiated. It can't read values that depend on `input`.
///
/// ```
/// # use tallow_core::*;
/// let block = |x: &Tensor| x.sin().exp();
/// let slope = grad(|x| checkpoint(block, x).sum(..), &Tensor::new([0.0f32]));
/// assert_eq!(slope.to_vec::<f32>()?, [1.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn checkpoint<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> Y {
    // A file can't hold the recomputation, and plain steps keep the loaded function differentiable.
    if input.tensors().iter().any(|tensor| tensor.0.traces.are_only_exporting()) {
        return function(input);
    }
    let trace = Tracing::start(Kind::Subgraph);
    let is_sound = |tensor: &Tensor| tensor.check().is_ok();
    let traced = input.map_tensors(|tensor| {
        tensor.spec().map_or_else(Tensor::from, |spec| trace.placeholder(spec.clone(), tensor))
    });
    let pairs = leaves(input).into_iter().zip(leaves(&traced));
    let (inputs, placeholders): (Vec<_>, Vec<_>) = pairs.filter(|(_, stand_in)| is_sound(stand_in)).unzip();
    let mut output = function(&traced);
    let results: Vec<_> = leaves(&output).into_iter().filter(is_sound).collect();
    let outputs = within("checkpoint", || {
        let mut graph = Graph::record(&trace.finish(), &placeholders, &results)?;
        let inputs = [inputs, graph.lift_constants()].concat();
        recomputed(Arc::new(graph), &inputs)
    });
    let mut outputs = outputs.unwrap_or_else(|error| vec![error.into(); results.len()]).into_iter();
    output.for_each_tensor_mut(&mut |tensor| {
        if is_sound(tensor) {
            *tensor = outputs.next().unwrap_or_else(Tensor::absent);
        }
    });
    output
}

fn recomputed(subgraph: Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let outputs = subgraph.apply(&inputs.iter().map(Tensor::stop_gradient).collect::<Vec<_>>())?;
    let or_absent =
        |all: Vec<Option<Tensor>>| all.into_iter().map(|one| one.unwrap_or_else(Tensor::absent)).collect();
    let forward = subgraph.clone();
    let derivative = Derivative {
        jvp: Some(Arc::new(move |inputs, _, tangents, wanted| {
            let tangents: Vec<_> = tangents
                .iter()
                .zip(wanted)
                .map(|(tangent, wanted)| wanted.then(|| tangent.clone()))
                .collect();
            flat::jvp(|inputs| forward.apply(inputs), inputs, &tangents).map(or_absent)
        })),
        vjp: Some(Arc::new(move |inputs, _, cotangents, wanted| {
            let behind_barrier = |input| {
                Tensor::apply(Identity::Barrier, &[input].into_iter().chain(cotangents).collect::<Vec<_>>())
            };
            let inputs = inputs.iter().map(behind_barrier).collect::<Result<Vec<_>>>()?;
            let cotangents: Vec<_> = cotangents.iter().cloned().map(Some).collect();
            flat::vjp(|inputs| subgraph.apply(inputs), &inputs, wanted, &cotangents).map(or_absent)
        })),
    };
    let overridden = Overridden { input_count: inputs.len(), derivative: Arc::new(derivative) };
    Tensor::apply_several(overridden, &inputs.iter().chain(&outputs).collect::<Vec<_>>())
}
