//! The recurrence that sums over the alignments of two sequences.

use super::Spatial;
use crate::primitive::rules::not_linear;
use crate::primitive::{Batch, Rules, Tangents, Transposition};
use crate::shape::Spec;
use crate::{Dim, Result, Tensor};

/// `y[.., t, s] = sources[.., t, s] + Σⱼ weights[.., t, s, j] * y[.., t - 1, s - j]`, for `j` below
/// [`MOVES`](Self::MOVES). Its inputs are the sources and the weights.
///
/// Its derivatives are the same recurrence, so a graph's size doesn't depend on the number of steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Trellis {
    /// Whether all the values are logarithms.
    pub in_logs: bool,
}

impl Trellis {
    /// A path stays in its state, takes the next or skips one.
    pub const MOVES: usize = 3;

    const LINEAR: Trellis = Trellis { in_logs: false };

    pub fn apply(self, sources: &Tensor, weights: &Tensor) -> Result<Tensor> {
        Tensor::apply(Spatial::from(self), &[sources, weights])
    }

    /// `y[.., t - 1, s - j]` at `[.., t, s, j]`, with `outside` where there is none.
    fn predecessors(moved: impl Fn(usize) -> Tensor, outside: f64) -> Tensor {
        let each = (0..Self::MOVES).map(|by| delayed(&delayed(&moved(by), -2, 1, outside), -1, by, outside));
        Tensor::stack(&each.collect::<Vec<_>>(), -1)
    }
}

fn delayed(x: &Tensor, axis: i32, by: usize, fill: f64) -> Tensor {
    let mut shape = x.all_dims();
    shape[x.rank().wrapping_add_signed(axis as isize)] = Dim::from(by);
    Tensor::concat(&[&Tensor::full(shape, fill, x.dtype()), x], axis).narrow(axis, 0, x.dim(axis))
}

impl Rules for Trellis {
    fn name(&self) -> &'static str {
        if self.in_logs { "log_trellis" } else { "trellis" }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (sources, weights, y) = (&at.inputs[0], &at.inputs[1], at.output());
        let (terms, weights) = if self.in_logs {
            // Each term counts by its share of the total. A state that no path reaches has no shares.
            let total = y.eq(f64::NEG_INFINITY).select(0, y);
            let arriving = weights + Self::predecessors(|_| y.clone(), f64::NEG_INFINITY);
            let shares = (arriving - total.unsqueeze(-1)).exp();
            ([at.term(0, |t| t * (sources - total).exp()), at.term(1, |t| (t * &shares).sum(-1))], shares)
        } else {
            let moved = |t: &Tensor| (t * Self::predecessors(|_| y.clone(), 0.0)).sum(-1);
            ([at.term(0, Tensor::clone), at.term(1, moved)], weights.clone())
        };
        Tangents::sum(terms).map(|sources| Self::LINEAR.apply(&sources, &weights)).transpose()
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        if self.in_logs || linear.is_linear(1) {
            return not_linear(self.name());
        }
        // Backwards in time and in state, a move has the weight of the place that it comes from.
        let weights = linear.inputs[1].flip([-3, -2]);
        let weights = Self::predecessors(|by| weights.get(-1, by), 0.0);
        let result = self.apply(&cotangent.flip([-2, -1]), &weights)?;
        linear.give(0, || result.flip([-2, -1]));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(Spatial::from(*self))
    }
}
