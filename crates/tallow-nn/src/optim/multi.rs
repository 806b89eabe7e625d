//! Different optimizers for different weights.

use std::collections::BTreeSet;
use std::sync::Arc;

use tallow_core::{Tensor, Tree};

use super::Optimizer;

/// Two optimizers that share out a model's weights. For more, make the second another `MultiOptimizer`.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::optim::*;
/// # let model = (Tensor::ones([2, 2], DType::F32), Tensor::ones([2], DType::F32));
/// let decay_only_matrices = MultiOptimizer::new(
///     &model,
///     |_name, weight| weight.rank() >= 2,
///     |matrices| AdamW::new(1e-3, matrices).weight_decay(0.1),
///     |others| AdamW::new(1e-3, others).weight_decay(0.0),
/// );
/// ```
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct MultiOptimizer<A, B> {
    /// The optimizer of the chosen weights.
    pub first: A,
    /// The optimizer of the others.
    pub second: B,
    #[tree(static)]
    chosen: Arc<BTreeSet<String>>,
}

impl<A: Optimizer, B: Optimizer> MultiOptimizer<A, B> {
    /// Gives the weights that `choose` accepts to the optimizer that `first` makes, and the rest to `second`'s.
    /// Each is shown the model with the other's weights frozen.
    pub fn new<M: Tree + Clone>(
        model: &M,
        mut choose: impl FnMut(&str, &Tensor) -> bool,
        first: impl FnOnce(&M) -> A,
        second: impl FnOnce(&M) -> B,
    ) -> Self {
        let chosen = model.named_tensors().into_iter().filter(|(name, weight)| choose(name, weight));
        let chosen: Arc<BTreeSet<_>> = Arc::new(chosen.map(|(name, _)| name).collect());
        let [for_first, for_second] = split(model, &chosen, |weight| weight.frozen(true));
        MultiOptimizer { first: first(&for_first), second: second(&for_second), chosen }
    }
}

impl<A: Optimizer, B: Optimizer> Optimizer for MultiOptimizer<A, B> {
    fn update<M: Tree + Clone>(self, model: M, gradients: &M) -> (M, Self) {
        let [for_first, for_second] = split(gradients, &self.chosen, |_| Tensor::absent());
        let (model, first) = self.first.update(model, &for_first);
        let (model, second) = self.second.update(model, &for_second);
        (model, MultiOptimizer { first, second, chosen: self.chosen })
    }
}

/// Two copies of `tree`: one that hides all but the chosen tensors, and one that hides those.
fn split<T: Tree + Clone>(tree: &T, chosen: &BTreeSet<String>, hide: impl Fn(&Tensor) -> Tensor) -> [T; 2] {
    let flags: Vec<_> = tree.named_tensors().iter().map(|(name, _)| chosen.contains(name)).collect();
    [true, false].map(|side| {
        let mut flags = flags.iter();
        tree.map_tensors(|tensor| if flags.next() == Some(&side) { tensor.clone() } else { hide(tensor) })
    })
}
