//! Momentum with orthogonalised steps.

use tallow_core::{DType, Tensor};

use super::define::optimizer;
use super::state::{Formula, Moments, Rule, shrinking};

optimizer! {
    /// Steps along the momentum with all its singular values brought near 1.
    ///
    /// It is meant for the matrices and filters of hidden layers; vectors get plain momentum. Give embeddings,
    /// heads and biases to another optimizer with [`MultiOptimizer`](super::MultiOptimizer).
    Muon(MuonRule) {
        /// How slowly the average gradient forgets.
        momentum: f64 = 0.95, 0.0..1.0;
        /// Looks one step ahead along the average.
        nesterov: bool = true, ..;
        /// How many Newton-Schulz iterations make a step orthogonal.
        iterations: usize = 5, 0..100;
        /// Each step takes this share of a weight away, times the learning rate.
        weight_decay: f64 = 0.1, 0.0..;
    }
}

impl Rule for MuonRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("mean", zeros.clone())]
    }

    fn formula(&self, rate: &Tensor, _: &Tensor) -> impl Formula {
        let shrink = shrinking(rate, self.weight_decay);
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let mut direction = moments.average("mean", self.momentum, gradient);
            if self.nesterov {
                direction = direction * self.momentum + gradient * (1.0 - self.momentum);
            }
            if weight.rank() < 2 {
                return shrink(weight) - direction * rate;
            }
            let matrix = direction.flatten(1..);
            let [rows, columns] = matrix.dims();
            // The iteration multiplies square matrices of the first axis's size, so the shorter goes first.
            let (direction, size) = if rows.get().ok() > columns.get().ok() {
                let aspect = Tensor::full((), rows, DType::F32) / columns;
                (orthogonalized(&matrix.t(), self.iterations).t(), rate * aspect.sqrt())
            } else {
                (orthogonalized(&matrix, self.iterations), rate.clone())
            };
            shrink(weight) - direction.reshape(weight.all_dims()) * size
        }
    }
}

/// Applies Muon's odd quintic to the singular values, which lifts small ones fast and leaves all near 1.
fn orthogonalized(matrix: &Tensor, iterations: usize) -> Tensor {
    let [a, b, c] = [3.4445, -4.7750, 2.0315];
    let unit = matrix / matrix.square().sum(..).sqrt().maximum(1e-7);
    (0..iterations).fold(unit, |x, _| {
        let gram = x.matmul(&x.t());
        (gram.matmul(&gram) * c + gram * b).matmul(&x) + x * a
    })
}
