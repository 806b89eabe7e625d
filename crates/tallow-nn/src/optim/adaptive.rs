//! Optimizers that divide each gradient by the root of its past squares.

use tallow_core::Tensor;

use super::define::optimizer;
use super::state::{Formula, Moments, Rule, penalized};

optimizer! {
    /// Divides the gradient by the root of its average square.
    RmsProp(RmsPropRule) {
        /// How slowly the averages forget.
        alpha: f64 = 0.99, 0.0..=1.0;
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8, 0.0..;
        /// How much of the last step's velocity carries over.
        momentum: f64 = 0.0, 0.0..;
        /// Divides by the gradient's standard deviation instead.
        centered: bool = false, ..;
        /// An L2 penalty, added to the gradient.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for RmsPropRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        let names =
            [Some("square"), self.centered.then_some("mean"), (self.momentum != 0.0).then_some("velocity")];
        names.into_iter().flatten().map(|name| (name, zeros.clone())).collect()
    }

    fn formula(&self, rate: &Tensor, _: &Tensor) -> impl Formula {
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            let mut spread = moments.average("square", self.alpha, &gradient.square());
            if self.centered {
                // Rounding can take the variance of a steady gradient below zero.
                spread = (spread - moments.average("mean", self.alpha, &gradient).square()).maximum(0);
            }
            let mut direction = gradient / (spread.sqrt() + self.eps);
            if self.momentum != 0.0 {
                direction = moments.advance("velocity", |velocity| velocity * self.momentum + direction);
            }
            weight - direction * rate
        }
    }
}

optimizer! {
    /// Divides the gradient by the root of the sum of all its squares so far.
    Adagrad(AdagradRule) {
        /// Keeps the divisor from zero.
        eps: f64 = 1e-10, 0.0..;
        /// An L2 penalty, added to the gradient.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for AdagradRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("sum", zeros.clone())]
    }

    fn formula(&self, rate: &Tensor, _: &Tensor) -> impl Formula {
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            let sum = moments.advance("sum", |sum| sum + gradient.square());
            weight - gradient * rate / (sum.sqrt() + self.eps)
        }
    }
}

optimizer! {
    /// Scales the gradient by the size of past steps over the size of past gradients. Its usual rate is 1.
    Adadelta(AdadeltaRule) {
        /// How slowly the averages forget.
        rho: f64 = 0.9, 0.0..=1.0;
        /// Added under both roots.
        eps: f64 = 1e-6, 0.0..;
        /// An L2 penalty, added to the gradient.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for AdadeltaRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("square", zeros.clone()), ("step_square", zeros.clone())]
    }

    fn formula(&self, rate: &Tensor, _: &Tensor) -> impl Formula {
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            let square = moments.average("square", self.rho, &gradient.square());
            let delta = gradient * ((&moments["step_square"] + self.eps) / (square + self.eps)).sqrt();
            let _ = moments.average("step_square", self.rho, &delta.square());
            weight - delta * rate
        }
    }
}
