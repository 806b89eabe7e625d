//! Connectionist temporal classification.

use crate::error::ensure;
use crate::primitive::spatial::Trellis;
use crate::shape::same_sizes;
use crate::tensor::op;
use crate::{DType, Dim, Tensor, keep};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

impl Tensor {
    /// Each example's negative log-likelihood of its targets, over all their alignments with these
    /// `[time, batch, classes]` log-probabilities.
    ///
    /// `targets` is `[batch, longest]`, padded with anything, and the lengths are `[batch]`. Targets that
    /// can't be aligned give infinity and no gradient. The gradient is the true one for the log-probabilities;
    /// PyTorch's agrees once both pass through `log_softmax`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let log_probs = Tensor::zeros([2, 1, 2], DType::F32).log_softmax(-1);
    /// let loss = log_probs.ctc_loss(&Tensor::new([[1]]), &Tensor::new([2]), &Tensor::new([1]), 0);
    /// assert!(((-loss).exp().item::<f32>()? - 0.75).abs() < 1e-6);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn ctc_loss(
        &self,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
        blank: usize,
    ) -> Tensor {
        op("ctc_loss", || {
            let (shape, given) = (self.sizes()?, targets.sizes()?);
            ensure!(shape.len() == 3, Shape, "the log-probabilities {shape} aren't [time, batch, classes]");
            let [time, batch, classes] = self.dims();
            ensure!(
                given.len() == 2 && given[0].equals(batch)?,
                Shape,
                "the targets {given} aren't [{batch}, longest]"
            );
            ensure!(
                Dim::from(blank).is_below(classes)?,
                Index,
                "the blank {blank} isn't one of {classes} classes"
            );
            for lengths in [input_lengths, target_lengths] {
                let given = lengths.sizes()?;
                ensure!(same_sizes(given, &[batch])?, Shape, "the lengths {given} aren't [{batch}]");
            }
            for dtype in [targets, input_lengths, target_lengths].map(Tensor::dtype) {
                ensure!(dtype.is_integer(), DType, "targets and lengths must be integers, not {dtype}");
            }
            let [frames, length] = [input_lengths, target_lengths].map(|x| x.cast(DType::I64).unsqueeze(1));
            let labels = Tensor::arange(given[1]).lt(&length).select(targets.cast(DType::I64), blank);

            let dtype = self.dtype().or_f32();
            let paths =
                paths(&self.cast(dtype.widened()).transpose(0, 1), &unwrapped(&labels, classes), blank);
            let last = paths.take_along_axis(&unwrapped(&frames, time + 1).unsqueeze(1), 1).squeeze(1);
            // A path ends on the last label or on the blank after it.
            let on_blank = last.take_along_axis(&unwrapped(&(&length * 2), last.dim(1)), 1);
            let on_label = length.gt(0).select(last.take_along_axis(&(&length * 2 - 1), 1), IMPOSSIBLE);
            let ends = Tensor::concat(&[on_blank, on_label], 1);
            let is_possible = ends.ne(IMPOSSIBLE).any(keep(1));
            let loss = -is_possible.select(ends, 0).logsumexp(1);
            Ok(is_possible.squeeze(1).select(loss, f64::INFINITY).cast(dtype))
        })
    }
}

/// Indices whose negative ones are out of range for `size`, instead of counting from its end.
fn unwrapped(indices: &Tensor, size: Dim) -> Tensor {
    indices.lt(0).select(indices - size, indices)
}

/// The log-probability of being in each state after each number of frames, as `[batch, time + 1, states]`.
/// The states are the labels, with a blank before, between and after them.
fn paths(log_probs: &Tensor, labels: &Tensor, blank: usize) -> Tensor {
    let ([batch, time, _], dtype) = (log_probs.dims(), log_probs.dtype());
    let blanks = |count: usize| Tensor::full((batch, count), blank, DType::I64);
    let pairs = Tensor::stack(&[labels, &labels.full_like(blank)], 2).flatten(1..);
    let (padded, states) = (Tensor::concat(&[&blanks(3), &pairs], 1), pairs.dim(1) + 1);
    let classes = padded.narrow(1, 2, states);

    // A path may skip a state only between two labels that differ.
    let may_skip = classes.ne(padded.narrow(1, 0, states)).reshape((batch, 1, states, 1));
    let is_allowed = may_skip | Tensor::arange(Trellis::MOVES).lt(2);
    let emitted = log_probs.take_along_axis(&classes.unsqueeze(1), 2);
    let emitted = Tensor::concat(&[Tensor::zeros((batch, 1, states), dtype), emitted], 1);
    let weights = is_allowed.select(emitted.unsqueeze(3), IMPOSSIBLE);

    let is_start = Tensor::arange(time + 1).eq(0).unsqueeze(1) & Tensor::arange(states).eq(0);
    let sources = is_start.select(0.0, IMPOSSIBLE).cast(dtype).broadcast_to(emitted.all_dims());
    Trellis { in_logs: true }.apply(&sources, &weights).unwrap_or_else(Tensor::from)
}
