//! Limits on the size of gradients.

use tallow_core::{Tensor, Tree};

use super::{Optimizer, invalid};
use crate::precision::widened;

/// Scales all gradients by one factor so that their joint L2 norm is at most `max_norm`.
/// Returns them with the norm that they had.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::optim::clip_grad_norm;
/// let (clipped, norm) = clip_grad_norm(&(Tensor::new(30.0f32), Tensor::new(40.0f32)), 5.0);
/// assert_eq!((clipped.0.round().item::<f32>()?, norm.item::<f32>()?), (3.0, 50.0));
/// # Ok::<(), Error>(())
/// ```
pub fn clip_grad_norm<G: Tree + Clone>(gradients: &G, max_norm: f64) -> (G, Tensor) {
    let present = gradients.tensors().into_iter().filter(|gradient| !gradient.is_absent());
    let norm =
        present.fold(Tensor::new(0.0f32), |sum, gradient| sum + widened(gradient).square().sum(..)).sqrt();
    let factor = refusal(max_norm).unwrap_or_else(|| (max_norm / (&norm + 1e-6)).minimum(1));
    (map_present(gradients, |gradient| (gradient * &factor).cast(gradient.dtype())), norm)
}

/// Limits each element of the gradients to the range from `-limit` to `limit`.
pub fn clip_grad_value<G: Tree + Clone>(gradients: &G, limit: f64) -> G {
    map_present(gradients, |gradient| refusal(limit).unwrap_or_else(|| gradient.clip(-limit, limit)))
}

fn refusal(limit: f64) -> Option<Tensor> {
    (limit.is_nan() || limit < 0.0).then(|| invalid(format!("gradients can't be clipped to {limit}")))
}

fn map_present<G: Tree + Clone>(gradients: &G, map: impl Fn(&Tensor) -> Tensor) -> G {
    gradients.map_tensors(|gradient| if gradient.is_absent() { gradient.clone() } else { map(gradient) })
}

/// An optimizer that applies [`clip_grad_norm`] before each step.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Clipped<O> {
    /// The optimizer that takes the steps.
    #[tree(flatten)]
    pub inner: O,
    #[tree(static)]
    max_norm: f64,
}

impl<O: Optimizer> Clipped<O> {
    /// Gives `inner` gradients whose joint norm is at most `max_norm`.
    pub fn new(inner: O, max_norm: f64) -> Self {
        Clipped { inner, max_norm }
    }
}

impl<O: Optimizer> Optimizer for Clipped<O> {
    fn update<M: Tree + Clone>(self, model: M, gradients: &M) -> (M, Self) {
        let (model, inner) = self.inner.update(model, &clip_grad_norm(gradients, self.max_norm).0);
        (model, Clipped { inner, ..self })
    }
}
