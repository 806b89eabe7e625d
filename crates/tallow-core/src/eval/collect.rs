//! Claiming the pending nodes that some roots need, and ordering them.
//!
//! An evaluation that meets a node claimed by another thread gives back all of its own claims, waits, and
//! starts again. It never waits while holding a claim, so no two can wait for each other.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Evaluation, Graph, Slot, Step};
use crate::backend::Epilogue;
use crate::tensor::{Claim, Ticket};
use crate::{Error, ErrorKind, Tensor};

/// A node that another evaluation is computing.
struct Busy(Tensor);

pub(super) fn collect(roots: &[&Tensor], evaluation: &Evaluation) -> Graph {
    loop {
        let mut graph = Graph { steps: Vec::new(), slots: Vec::new() };
        let Err(Busy(node)) = graph.claim_all(roots, evaluation) else { return graph.ordered() };
        graph.steps.drain(..).for_each(|step| step.node.0.release(step.recipe));
        node.0.wait_until_unclaimed();
    }
}

impl Graph {
    fn claim_all(&mut self, roots: &[&Tensor], evaluation: &Evaluation) -> Result<(), Busy> {
        for &root in roots {
            self.claim(root.clone(), evaluation)?;
        }
        let mut next = 0;
        while let Some(step) = self.steps.get(next) {
            let Some(input) = step.recipe.inputs.get(step.inputs.len()) else {
                next += 1;
                continue;
            };
            let slot = self.claim(input.clone(), evaluation)?;
            self.slots[slot].readers += 1;
            self.steps[next].inputs.push(slot);
        }
        Ok(())
    }

    /// The slot that holds, or will hold, the node's value.
    #[inline]
    fn claim(&mut self, node: Tensor, evaluation: &Evaluation) -> Result<usize, Busy> {
        let slot = self.slots.len();
        let value = match node.0.claim(Ticket { evaluation: evaluation.id, slot }) {
            Claim::Held(ticket) if ticket.evaluation == evaluation.id => return Ok(ticket.slot),
            Claim::Held(ticket) if evaluation.is_nested_in(ticket.evaluation) => {
                Some(Err(needed_by_itself()))
            }
            Claim::Held(_) => return Err(Busy(node)),
            Claim::Settled(value) => Some(value),
            Claim::Granted(recipe) => {
                let (epilogue, inputs) = (Epilogue::new(), SmallVec::new());
                self.steps.push(Step { node, recipe, epilogue, inputs, output: slot, is_observed: true });
                None
            }
        };
        self.slots.push(Slot { value, readers: 0 });
        Ok(slot)
    }

    /// Puts the steps in the order their nodes were made, which is the order that eager code would run in.
    fn ordered(mut self) -> Graph {
        // With the graph's own handles gone, any that are left belong to someone outside it.
        self.steps.iter_mut().for_each(|step| step.recipe.inputs.clear());
        self.steps.iter_mut().for_each(|step| step.is_observed = Arc::strong_count(&step.node.0) > 1);
        self.steps.sort_by_cached_key(|step| step.node.0.sequence);
        self
    }
}

pub(crate) fn needed_by_itself() -> Error {
    Error::new(ErrorKind::Transform, "a custom op reads a pending tensor that isn't one of its inputs")
}
