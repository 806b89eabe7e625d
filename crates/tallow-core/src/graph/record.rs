//! Between graphs and tensors: a graph from a trace's tape, and a graph applied as ordinary ops.

use smallvec::smallvec;

use super::{Graph, Id, Ids, Op, Step};
use crate::primitive::Operation;
use crate::trace::{Entry, Outputs, TensorMap};
use crate::{Result, Tensor};

impl Graph {
    /// The function that `tape` computes. Every tensor that it captured becomes a constant.
    pub fn record(tape: &[Entry], placeholders: &[Tensor], outputs: &[Tensor]) -> Result<Graph> {
        let (mut graph, mut ids) = (Graph::default(), TensorMap::default());
        graph.inputs =
            placeholders.iter().map(|input| graph.define(input, &mut ids)).collect::<Result<_>>()?;
        for entry in tape {
            let op = match &entry.recipe.operation {
                Operation::One(primitive) => Op::One(primitive.clone()),
                Operation::Several(primitive) => Op::Several(primitive.clone()),
                Operation::Output(_) => unreachable!("an entry lists its outputs itself"),
            };
            let inputs =
                entry.inputs().iter().map(|input| graph.refer(input, &mut ids)).collect::<Result<_>>()?;
            let results =
                entry.outputs.iter().map(|output| graph.define(output, &mut ids)).collect::<Result<Ids>>()?;
            graph.steps.push(Step::new(
                op,
                inputs,
                results,
                entry.recipe.device(),
                entry.recipe.origin.clone(),
            ));
        }
        graph.outputs = outputs.iter().map(|output| graph.refer(output, &mut ids)).collect::<Result<_>>()?;
        Ok(graph)
    }

    fn define(&mut self, tensor: &Tensor, ids: &mut TensorMap<Id>) -> Result<Id> {
        let id = self.add_value(tensor.spec()?.clone());
        ids.insert(tensor, id);
        Ok(id)
    }

    fn refer(&mut self, tensor: &Tensor, ids: &mut TensorMap<Id>) -> Result<Id> {
        if let Some(&id) = ids.get(tensor) {
            return Ok(id);
        }
        let id = self.define(tensor, ids)?;
        self.constants.insert(id, tensor.clone());
        Ok(id)
    }

    /// Turns the constants into further inputs, and returns them.
    pub fn lift_constants(&mut self) -> Vec<Tensor> {
        self.inputs.extend(self.constants.keys());
        std::mem::take(&mut self.constants).into_values().collect()
    }

    /// Applies the steps of a graph that hasn't been fused to `arguments`, so that running traces see them.
    pub fn apply(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut values: Vec<Option<Tensor>> = vec![None; self.specs.len()];
        for (&id, tensor) in self.inputs.iter().zip(arguments).chain(&self.constants) {
            values[id as usize] = Some(tensor.clone());
        }
        for step in &self.steps {
            let inputs: Vec<_> = step.inputs.iter().filter_map(|&id| values[id as usize].as_ref()).collect();
            let results = step.origin.serve(|| step.op.apply(&inputs))?;
            step.outputs.iter().zip(results).for_each(|(&id, result)| values[id as usize] = Some(result));
        }
        Ok(self.outputs.iter().filter_map(|&id| values[id as usize].clone()).collect())
    }
}

impl Op {
    /// Applies one that hasn't been fused as an ordinary op.
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
        match self {
            Op::One(primitive) => Ok(smallvec![Tensor::apply(primitive.clone(), inputs)?]),
            Op::Several(primitive) => Tensor::apply_several(primitive.clone(), inputs).map(Into::into),
            Op::Product(_) | Op::Chain(_) | Op::Convolutions(_) | Op::Siblings(_) => {
                unreachable!("only a plan's graph is fused")
            }
        }
    }
}
