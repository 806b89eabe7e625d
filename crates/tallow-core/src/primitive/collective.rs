//! Primitives that the ranks of a group compute together.
//!
//! Derivatives are those of the sum of all ranks' losses, so a collective transposes to another. The exception is a
//! sharded model, whose ranks all compute the same loss and count it once: its partial results are joined by
//! patterns that transpose without communication, and its shared inputs pass through one that sums their gradients.

use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Dim, Group, Result, Tensor};

/// Takes one input. The group has several ranks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Collective {
    pub group: Group,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pattern {
    Reduce(Combination),
    /// From `[..]` to `[ranks, ..]`.
    Gather,
    /// From `[ranks, ..]` to `[..]`.
    SumScatter,
    Broadcast(usize),
    /// Gives its input back.
    Send(usize),
    /// Its input gives the shape and the dtype.
    Receive(usize),
    /// A sum whose result is one value that all ranks hold.
    SumPartials,
    /// Likewise for `Gather`.
    GatherPartials,
    /// Does nothing, and transposes to `SumPartials`.
    SumGradients,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Combination {
    Sum,
    Max,
    Min,
}

impl Collective {
    /// Whether other ranks count on it, so that it must run once, in its place, whatever becomes of its result.
    pub fn communicates(&self) -> bool {
        self.pattern != Pattern::SumGradients
    }

    pub fn transpose_communicates(&self) -> bool {
        !matches!(self.pattern, Pattern::SumPartials | Pattern::GatherPartials)
    }

    /// Whether the input's values matter on this rank.
    pub fn reads_input(&self) -> bool {
        match self.pattern {
            Pattern::Broadcast(root) => root == self.group.rank(),
            pattern => !matches!(pattern, Pattern::Receive(_)),
        }
    }

    fn apply(&self, pattern: Pattern, x: &Tensor) -> Tensor {
        self.group.collective(pattern, x).unwrap_or_else(Tensor::from)
    }

    fn sum(&self, x: &Tensor) -> Tensor {
        self.apply(Pattern::Reduce(Combination::Sum), x)
    }
}

impl Rules for Collective {
    fn name(&self) -> &'static str {
        match self.pattern {
            Pattern::Reduce(Combination::Sum) => "all_sum",
            Pattern::Reduce(Combination::Max) => "all_max",
            Pattern::Reduce(Combination::Min) => "all_min",
            Pattern::Gather => "all_gather",
            Pattern::SumScatter => "sum_scatter",
            Pattern::Broadcast(_) => "broadcast_from",
            Pattern::Send(_) => "send",
            Pattern::Receive(_) => "recv",
            Pattern::SumPartials => "sum_partials",
            Pattern::GatherPartials => "gather_partials",
            Pattern::SumGradients => "sum_gradients",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let Spec { mut shape, dtype } = inputs[0].clone();
        match self.pattern {
            Pattern::Reduce(Combination::Max | Combination::Min) => dtype.check_real()?,
            Pattern::Reduce(Combination::Sum) | Pattern::SumScatter | Pattern::SumPartials => {
                ensure!(dtype != DType::Bool, DType, "bools have no sum; cast them first");
            }
            _ => {}
        }
        match self.pattern {
            Pattern::Gather | Pattern::GatherPartials => shape.0.insert(0, Dim::from(self.group.size())),
            Pattern::SumScatter => shape = shape[1..].into(),
            _ => {}
        }
        shape.validate()?;
        Ok(Spec { shape, dtype })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let Pattern::Reduce(Combination::Max | Combination::Min) = self.pattern else {
            return at.through(self.clone());
        };
        // Ranks that tie share the derivative, as elements do in `max`.
        let is_chosen = at.inputs[0].eq(at.output()).cast(at.output().dtype());
        let share = &is_chosen / self.sum(&is_chosen);
        Ok(at.term(0, |tangent| self.sum(&(tangent * share))))
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        // A cotangent that is always zero must still wait for its collective, and carry any error.
        let zeros_after = |exchanged: Tensor| cotangent.zeros_like().depends(&[&exchanged]);
        let given = match self.pattern {
            Pattern::Reduce(_) => self.sum(cotangent),
            Pattern::Gather => self.apply(Pattern::SumScatter, cotangent),
            Pattern::SumScatter => self.apply(Pattern::Gather, cotangent),
            Pattern::Broadcast(_) if self.reads_input() => self.sum(cotangent),
            Pattern::Broadcast(_) => zeros_after(self.sum(cotangent)),
            Pattern::Send(peer) => cotangent + self.apply(Pattern::Receive(peer), cotangent),
            Pattern::Receive(peer) => zeros_after(self.apply(Pattern::Send(peer), cotangent)),
            Pattern::SumPartials => self.group.sum_gradients(cotangent),
            Pattern::GatherPartials => self.group.sum_gradients(cotangent).get(0, self.group.rank()),
            Pattern::SumGradients => self.apply(Pattern::SumPartials, cotangent),
        };
        linear.give(0, || given);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let x = batch.spread(0);
        Ok(match self.pattern {
            Pattern::Gather | Pattern::GatherPartials => self.apply(self.pattern, &x).transpose(0, 1),
            Pattern::SumScatter => self.apply(self.pattern, &x.transpose(0, 1)),
            pattern => self.apply(pattern, &x),
        })
    }
}
