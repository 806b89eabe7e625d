//! Claiming the pending nodes that some roots need, and ordering them.
//!
//! An evaluation that meets a node claimed by another thread gives back all of its own claims, waits, and
//! starts again. It never waits while holding a claim, so no two can wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::{Graph, Slot, Step};
use crate::Tensor;
use crate::backend::Epilogue;
use crate::tensor::{Claim, Recipe, Ticket};

struct Claimed {
    node: Tensor,
    recipe: Recipe,
    inputs: SmallVec<[usize; 3]>,
    output: usize,
}

struct Collector {
    evaluation: u64,
    slots: Vec<Slot>,
    claimed: Vec<Claimed>,
    /// The path from a root to the node being looked at, as indices of `claimed`.
    path: Vec<usize>,
    /// Indices of `claimed`, each after its inputs.
    order: Vec<usize>,
}

/// A node that another evaluation is computing.
struct Busy(Tensor);

pub(super) fn collect(roots: &[&Tensor]) -> Graph {
    static EVALUATIONS: AtomicU64 = AtomicU64::new(0);
    loop {
        let evaluation = EVALUATIONS.fetch_add(1, Ordering::Relaxed);
        let mut collector = Collector {
            evaluation,
            slots: Vec::new(),
            claimed: Vec::new(),
            path: Vec::new(),
            order: Vec::new(),
        };
        let Err(Busy(node)) = roots.iter().try_for_each(|root| collector.descend(root)) else {
            return collector.into_graph();
        };
        collector.claimed.into_iter().for_each(|claimed| claimed.node.0.release(claimed.recipe));
        node.0.wait_until_unclaimed();
    }
}

impl Collector {
    fn descend(&mut self, root: &Tensor) -> Result<(), Busy> {
        self.visit(root.clone())?;
        while let Some(&current) = self.path.last() {
            let claimed = &self.claimed[current];
            if let Some(input) = claimed.recipe.inputs.get(claimed.inputs.len()) {
                let slot = self.visit(input.clone())?;
                self.slots[slot].readers += 1;
                self.claimed[current].inputs.push(slot);
            } else {
                self.order.push(current);
                self.path.pop();
            }
        }
        Ok(())
    }

    /// The slot that holds, or will hold, the node's value.
    #[inline]
    fn visit(&mut self, node: Tensor) -> Result<usize, Busy> {
        let slot = self.slots.len();
        match node.0.claim(Ticket { evaluation: self.evaluation, slot }) {
            Claim::Held(ticket) if ticket.evaluation == self.evaluation => return Ok(ticket.slot),
            Claim::Held(_) => return Err(Busy(node)),
            Claim::Settled(value) => self.slots.push(Slot { value: Some(value), readers: 0 }),
            Claim::Granted(recipe) => {
                self.slots.push(Slot::default());
                self.path.push(self.claimed.len());
                self.claimed.push(Claimed { node, recipe, inputs: SmallVec::new(), output: slot });
            }
        }
        Ok(slot)
    }

    fn into_graph(mut self) -> Graph {
        // With the graph's own handles gone, any that are left belong to someone outside it.
        self.claimed.iter_mut().for_each(|claimed| claimed.recipe.inputs.clear());
        let mut claimed: Vec<_> = self.claimed.into_iter().map(Some).collect();
        let steps = self.order.iter().filter_map(|&index| claimed[index].take()).map(|claimed| {
            let Claimed { node, recipe: Recipe { primitive, call, layer, .. }, inputs, output } = claimed;
            let is_observed = Arc::strong_count(&node.0) > 1;
            Step { node, primitive, epilogue: Epilogue::new(), inputs, output, is_observed, call, layer }
        });
        Graph { steps: steps.collect(), slots: self.slots }
    }
}
