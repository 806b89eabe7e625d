//! One step for several batches.

use std::collections::BTreeMap;

use tallow_core::{Tensor, Tree};

use super::{Optimizer, invalid, is_trainable, settled, zip_tensors};
use crate::precision::widened;

/// An optimizer that adds gradients up, and steps with their mean at every `n`th update.
///
/// This trains as batches `n` times the size would, in the memory of one. Every update does the same work,
/// and keeps the inner step's result only when it is due, so one compiled function serves them all.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Accumulated<O> {
    /// The optimizer that takes the steps. Its schedule counts only those.
    pub inner: O,
    sums: BTreeMap<String, Tensor>,
    /// How many gradients are in the sums.
    pending: Tensor,
    #[tree(static)]
    n: u32,
}

impl<O: Optimizer> Accumulated<O> {
    /// Lets `inner` step once for every `n` gradients of `model`.
    pub fn new(inner: O, n: u32, model: &(impl Tree + ?Sized)) -> Self {
        let trainable = model.named_tensors().into_iter().filter(|(_, weight)| is_trainable(weight));
        let sums = trainable.map(|(name, weight)| (name, widened(weight).zeros_like())).collect();
        let pending =
            if n == 0 { invalid("a step needs at least one gradient, not 0") } else { Tensor::new(0i64) };
        Accumulated { inner, sums, pending, n }
    }

    fn step<M: Tree + Clone>(mut self, mut model: M, gradients: &M) -> (M, Self) {
        self.pending = (self.pending + 1) % self.n.max(1);
        let is_due = self.pending.eq(0);
        let mut names = gradients.named_tensors().into_iter().map(|(name, _)| name);
        let means =
            gradients.map_tensors(|gradient| match names.next().and_then(|name| self.sums.get_mut(&name)) {
                Some(sum) if !gradient.is_absent() => {
                    let total = &*sum + gradient;
                    *sum = is_due.select(0, &total);
                    total / self.n
                }
                _ => gradient.clone(),
            });
        let (stepped, inner) = self.inner.clone().update(model.clone(), &means);
        let adopt = |old: &mut Tensor, new: &Tensor| {
            if !old.is_frozen() {
                *old = is_due.select(new, &*old);
            }
        };
        zip_tensors(&mut model, &stepped, adopt);
        zip_tensors(&mut self.inner, &inner, adopt);
        (model, self)
    }
}

impl<O: Optimizer> Optimizer for Accumulated<O> {
    fn update<M: Tree + Clone>(self, model: M, gradients: &M) -> (M, Self) {
        settled(self.step(model, gradients))
    }
}
