//! Dropout.

use tallow_core::internal::op;
use tallow_core::{Dim, Tensor, Tree};

use crate::checks::{ensure, sizes};
use crate::module::pathless_span;
use crate::{Context, Module};

/// In training, zeroes parts of its input at random and scales the others up to keep the mean.
///
/// The last `N` axes are kept or dropped together.
#[derive(Tree, Clone, Copy, Debug)]
pub struct DropoutNd<const N: usize> {
    #[tree(static)]
    probability: f64,
}

/// Drops single elements.
pub type Dropout = DropoutNd<0>;
/// Drops whole channels of `[batch, channels, length]`.
pub type Dropout1d = DropoutNd<1>;
/// Drops whole channels of `[batch, channels, height, width]`.
pub type Dropout2d = DropoutNd<2>;
/// Drops whole channels of `[batch, channels, depth, height, width]`.
pub type Dropout3d = DropoutNd<3>;

impl<const N: usize> DropoutNd<N> {
    /// Drops each part with this probability.
    pub fn new(probability: f64) -> Self {
        Self { probability }
    }

    pub(super) fn is_active(&self, context: &Context) -> bool {
        context.is_training() && self.probability != 0.0
    }
}

impl<const N: usize> Module for DropoutNd<N> {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let _span = pathless_span!("dropout");
        op("dropout", || {
            let (probability, mut shape) = (self.probability, sizes(x)?);
            ensure!(
                (0.0..=1.0).contains(&probability),
                InvalidInput,
                "the probability {probability} isn't from 0 to 1"
            );
            ensure!(N == 0 || shape.len() > N, Shape, "{shape:?} has no channels of {N} axes");
            if !self.is_active(context) {
                return Ok(x.clone());
            }
            shape.iter_mut().rev().take(N).for_each(|size| *size = Dim::from(1));
            let scale = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
            Ok(context.uniform(&shape).lt(1.0 - probability).select(x * scale, 0))
        })
    }
}
