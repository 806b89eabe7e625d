//! Trading computation for memory in the backward pass.

use std::sync::Arc;

use super::flat;
use super::leaves::{leaves, refilled, refilled_or_failed};
use crate::primitive::{Derivative, Identity, Overridden};
use crate::tensor::within;
use crate::trace::{Entry, Kind, TensorMap, Tracing};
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
    let (mut inputs, trace) = (leaves(input), Tracing::start(Kind::Subgraph));
    let placeholder = |input: &Tensor| {
        input.spec().map_or_else(Tensor::from, |spec| trace.placeholder(spec.clone(), input))
    };
    let placeholders: Vec<_> = inputs.iter().map(placeholder).collect();
    let output = function(&refilled(input.clone(), placeholders.iter().cloned()));
    let subgraph = Subgraph::new(trace.finish(), placeholders, leaves(&output));
    inputs.extend_from_slice(&subgraph.parameters[inputs.len()..]);
    let outputs = within("checkpoint", || recomputed(Arc::new(subgraph), &inputs));
    refilled_or_failed(output, outputs)
}

fn recomputed(subgraph: Arc<Subgraph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let outputs = subgraph.run(&inputs.iter().map(Tensor::stop_gradient).collect::<Vec<_>>());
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
            flat::jvp(|inputs| Ok(forward.run(inputs)), inputs, &tangents).map(or_absent)
        })),
        vjp: Some(Arc::new(move |inputs, _, cotangents, wanted| {
            let behind_barrier = |input| {
                Tensor::apply(Identity::Barrier, &[input].into_iter().chain(cotangents).collect::<Vec<_>>())
            };
            let inputs = inputs.iter().map(behind_barrier).collect::<Result<Vec<_>>>()?;
            let cotangents: Vec<_> = cotangents.iter().cloned().map(Some).collect();
            flat::vjp(|inputs| Ok(subgraph.run(inputs)), &inputs, wanted, &cotangents).map(or_absent)
        })),
    };
    let overridden = Overridden { input_count: inputs.len(), derivative: Arc::new(derivative) };
    Tensor::apply_several(overridden, &inputs.iter().chain(&outputs).collect::<Vec<_>>())
}

/// A recorded function, which can be applied to other tensors.
struct Subgraph {
    /// The placeholders, and then every tensor that the function captured.
    parameters: Vec<Tensor>,
    tape: Vec<Entry>,
    outputs: Vec<Tensor>,
}

impl Subgraph {
    fn new(tape: Vec<Entry>, mut parameters: Vec<Tensor>, outputs: Vec<Tensor>) -> Subgraph {
        let mut known = TensorMap::default();
        parameters
            .iter()
            .chain(tape.iter().flat_map(|entry| &entry.outputs))
            .for_each(|tensor| known.insert(tensor, ()));
        for used in tape.iter().flat_map(Entry::inputs).chain(&outputs) {
            if !known.contains(used) {
                known.insert(used, ());
                parameters.push(used.clone());
            }
        }
        Subgraph { parameters, tape, outputs }
    }

    fn run(&self, arguments: &[Tensor]) -> Vec<Tensor> {
        let mut values = TensorMap::default();
        self.parameters
            .iter()
            .zip(arguments)
            .for_each(|(parameter, argument)| values.insert(parameter, argument.clone()));
        for entry in &self.tape {
            let inputs: Vec<_> = entry.inputs().iter().map(|input| values.replacement(input)).collect();
            values.replace_outputs(entry, entry.apply(&inputs));
        }
        self.outputs.iter().map(|output| values.replacement(output)).collect()
    }
}
