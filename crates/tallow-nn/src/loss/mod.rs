//! Losses. Half types are widened first, so a loss is `f32` unless its inputs are `f64`.
//!
//! Predictions and targets must have the same shape: broadcasting `[n, 1]` against `[n]` would compare every
//! pair and give a wrong number with no complaint.

mod classes;
mod ranking;
mod regression;

use tallow_core::internal::op;
use tallow_core::{Result, Tensor};

pub use classes::{
    ClassOptions, binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, cross_entropy_with,
    hinge_loss, kl_div_loss, nll_loss, nll_loss_with,
};
pub use ranking::{cosine_similarity_loss, margin_ranking_loss, triplet_loss};
pub use regression::{gaussian_nll_loss, huber_loss, l1_loss, log_cosh_loss, mse_loss, smooth_l1_loss};

use crate::checks::{are_equal, ensure, sizes};
use crate::precision::widened;

/// What becomes of the losses of single examples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They are returned as they are.
    None,
}

impl Reduction {
    fn apply(self, losses: Tensor) -> Tensor {
        match self {
            Reduction::Mean => losses.mean(..),
            Reduction::Sum => losses.sum(..),
            Reduction::None => losses,
        }
    }
}

/// Defines the loss `name` by a formula over inputs of one shape.
#[track_caller]
fn loss<const N: usize>(
    name: &'static str,
    inputs: [&Tensor; N],
    reduction: Reduction,
    formula: impl FnOnce([Tensor; N]) -> Result<Tensor>,
) -> Tensor {
    op(name, || {
        inputs[1..].iter().try_for_each(|other| expect_same_shape(inputs[0], other))?;
        Ok(reduction.apply(formula(inputs.map(widened))?))
    })
}

fn expect_same_shape(first: &Tensor, second: &Tensor) -> Result<()> {
    let (first, second) = (sizes(first)?, sizes(second)?);
    ensure!(are_equal(&first, &second)?, Shape, "the shapes {first:?} and {second:?} differ");
    Ok(())
}
