//! Claiming the pending nodes that some roots need, and making a graph of them.
//!
//! An evaluation that meets a node claimed by another thread gives back all of its own claims, waits, and
//! starts again. It never waits while holding a claim, so no two can wait for each other.

use std::sync::Arc;

use smallvec::smallvec;

use super::{Evaluation, Work};
use crate::array::Array;
use crate::graph::{Graph, Id, Ids, Op, Step};
use crate::primitive::{Identity, Operation};
use crate::tensor::{Claim, Recipe, Ticket};
use crate::trace::TensorMap;
use crate::{Error, ErrorKind, Result, Tensor};

/// A node that another evaluation is computing.
struct Busy(Tensor);

/// A node with several outputs has a value for each, numbered from `id`.
struct Claimed {
    node: Tensor,
    recipe: Recipe,
    inputs: Ids,
    id: Id,
}

struct Collector<'a> {
    evaluation: &'a Evaluation,
    graph: Graph,
    claimed: Vec<Claimed>,
    /// The nodes that were already computed.
    leaves: Vec<(Id, Result<Array>)>,
    leaf_ids: TensorMap<Id>,
}

pub(super) fn collect(roots: &[&Tensor], evaluation: &Evaluation) -> Work {
    loop {
        let expected = roots.iter().map(|root| root.0.backlog_size()).max().unwrap_or(0);
        let graph = Graph { specs: Vec::with_capacity(expected + 8), ..Graph::default() };
        let claimed = Vec::with_capacity(expected);
        let mut collector =
            Collector { evaluation, graph, claimed, leaves: Vec::new(), leaf_ids: TensorMap::default() };
        let Err(Busy(node)) = collector.claim_all(roots) else { return collector.into_work() };
        collector.claimed.into_iter().for_each(|claimed| claimed.node.0.release(claimed.recipe));
        node.0.wait_until_unclaimed();
    }
}

impl Collector<'_> {
    fn claim_all(&mut self, roots: &[&Tensor]) -> Result<(), Busy> {
        for &root in roots {
            self.claim(root.clone())?;
        }
        let mut next = 0;
        while let Some(claimed) = self.claimed.get(next) {
            match claimed.recipe.inputs.get(claimed.inputs.len()) {
                Some(input) => {
                    let id = self.leaf_ids.get(input).copied().map_or_else(|| Err(input.clone()), Ok);
                    let id = id.or_else(|input| self.claim(input))?;
                    self.claimed[next].inputs.push(id);
                }
                None => next += 1,
            }
        }
        Ok(())
    }

    #[inline]
    fn claim(&mut self, node: Tensor) -> Result<Id, Busy> {
        let id = self.graph.specs.len() as Id;
        let value = match node.0.claim(Ticket { evaluation: self.evaluation.id, id }) {
            Claim::Held(ticket) if ticket.evaluation == self.evaluation.id => return Ok(ticket.id),
            Claim::Held(ticket) if self.evaluation.is_nested_in(ticket.evaluation) => Err(needed_by_itself()),
            Claim::Held(_) => return Err(Busy(node)),
            Claim::Settled(value) => value,
            Claim::Granted(recipe) => {
                self.graph.specs.extend_from_slice(node.0.specs());
                self.claimed.push(Claimed { node, recipe, inputs: Ids::new(), id });
                return Ok(id);
            }
        };
        self.graph.specs.extend_from_slice(node.0.specs());
        let output = |index| (id + index as Id, value.clone().map(|value| value.into_output(index)));
        self.leaves.extend((0..node.0.specs().len()).map(output));
        self.leaf_ids.insert(&node, id);
        Ok(id)
    }

    /// Puts the steps in the order their nodes were made, which is the order that eager code would run in.
    fn into_work(self) -> Work {
        let Collector { mut graph, mut claimed, leaves, .. } = self;
        // With the graph's own handles gone, any that are left belong to someone outside it.
        claimed.iter_mut().for_each(|claimed| claimed.recipe.inputs.clear());
        claimed.reverse();
        if !claimed.is_sorted_by_key(|claimed| claimed.node.0.sequence) {
            claimed.sort_by_cached_key(|claimed| claimed.node.0.sequence);
        }
        let mut observed = Vec::new();
        graph.steps.reserve_exact(claimed.len());
        for Claimed { node, recipe: Recipe { operation, origin, .. }, mut inputs, id } in claimed {
            let (op, outputs): (_, Ids) = match operation {
                Operation::One(primitive) => (Op::One(primitive), smallvec![id]),
                Operation::Several(primitive) => {
                    (Op::Several(primitive), (id..).take(node.0.specs().len()).collect())
                }
                Operation::Output(index) => {
                    inputs[0] += index as Id;
                    (Op::One(Identity::Alias.into()), smallvec![id])
                }
            };
            let device = node.device();
            if Arc::strong_count(&node.0) > 1 {
                graph.outputs.extend_from_slice(&outputs);
                observed.push((id, node));
            }
            graph.steps.push(Step::new(op, inputs, outputs, device, origin));
        }
        Work { graph, leaves, observed }
    }
}

pub(crate) fn needed_by_itself() -> Error {
    Error::new(ErrorKind::Transform, "a custom op reads a pending tensor that isn't one of its inputs")
}
