//! Claiming the pending nodes that some roots need, and making a graph of them.

use smallvec::smallvec;

use super::Work;
use super::claims::{Attempt, Claim, Evaluation, Progress, claim_together};
use crate::array::Array;
use crate::graph::{Graph, Id, Ids, Op, Step};
use crate::primitive::{Identity, Operation};
use crate::tensor::{Outcome, Recipe};
use crate::trace::TensorMap;
use crate::{Error, ErrorKind, Result, Tensor};

/// A node with several outputs has a value for each, numbered from `id`.
struct Claimed {
    node: Tensor,
    recipe: Recipe,
    inputs: Ids,
    id: Id,
}

struct Collector<'a> {
    roots: &'a [&'a Tensor],
    evaluation: &'a Evaluation,
    graph: Graph,
    claimed: Vec<Claimed>,
    /// The nodes that were already computed.
    leaves: Vec<(Id, Result<Array>)>,
    leaf_ids: TensorMap<Id>,
}

pub(super) fn collect(roots: &[&Tensor], evaluation: &Evaluation) -> Work {
    let start = || {
        let expected = roots.iter().map(|root| root.0.backlog_size()).max().unwrap_or(0);
        let graph = Graph { specs: Vec::with_capacity(expected + 8), ..Graph::default() };
        let claimed = Vec::with_capacity(expected);
        Collector { roots, evaluation, graph, claimed, leaves: Vec::new(), leaf_ids: TensorMap::default() }
    };
    claim_together(start).into_work()
}

impl Attempt for Collector<'_> {
    type Node = Tensor;
    type Recipe = Recipe;
    type Outcome = Outcome;

    fn progress(node: &Tensor) -> &Progress<Recipe, Outcome> {
        &node.0.progress
    }

    fn claim_all(&mut self) -> Result<(), Tensor> {
        for &root in self.roots {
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

    fn into_claims(self) -> impl Iterator<Item = (Tensor, Recipe)> {
        self.claimed.into_iter().map(|claimed| (claimed.node, claimed.recipe))
    }
}

impl Collector<'_> {
    /// The node's place in the graph, or the node itself if another thread is computing it.
    #[inline]
    fn claim(&mut self, node: Tensor) -> Result<Id, Tensor> {
        let id = self.graph.specs.len() as Id;
        let value = match node.0.progress.claim(self.evaluation, id) {
            Claim::Own(id) => return Ok(id),
            Claim::Enclosing => Err(needed_by_itself()),
            Claim::Busy => return Err(node),
            Claim::Settled(outcome) => node.0.result(outcome),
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
            if !node.0.is_unique() {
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
