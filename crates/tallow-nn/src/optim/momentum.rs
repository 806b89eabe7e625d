//! Optimizers that keep at most a momentum for each weight.

use tallow_core::Tensor;

use super::define::optimizer;
use super::state::{Formula, Moments, Rule, penalized, shrinking};

optimizer! {
    /// Stochastic gradient descent.
    Sgd(SgdRule) {
        /// How much of the last step's velocity carries over. At zero, nothing is kept.
        momentum: f64 = 0.0, 0.0..;
        /// How much of each gradient after the first is kept out of the velocity.
        dampening: f64 = 0.0, 0.0..=1.0;
        /// Looks one step ahead along the velocity.
        nesterov: bool = false, ..;
        /// An L2 penalty, added to the gradient.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for SgdRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        (self.momentum != 0.0).then(|| ("velocity", zeros.clone())).into_iter().collect()
    }

    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula {
        let share = (self.dampening != 0.0).then(|| step.eq(1).select(1.0, 1.0 - self.dampening));
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            if self.momentum == 0.0 {
                return weight - gradient * rate;
            }
            let push = share.as_ref().map_or_else(|| gradient.clone(), |share| &gradient * share);
            let velocity = moments.advance("velocity", |velocity| velocity * self.momentum + push);
            weight - if self.nesterov { gradient + velocity * self.momentum } else { velocity } * rate
        }
    }
}

optimizer! {
    /// Moves every element by the learning rate, against the sign of a smoothed gradient.
    Lion(LionRule) {
        /// The average gradient's share in the direction.
        beta1: f64 = 0.9, 0.0..1.0;
        /// How slowly the average gradient forgets.
        beta2: f64 = 0.99, 0.0..1.0;
        /// Each step takes this share of a weight away, times the learning rate.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for LionRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("mean", zeros.clone())]
    }

    fn formula(&self, rate: &Tensor, _: &Tensor) -> impl Formula {
        let shrink = shrinking(rate, self.weight_decay);
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let direction = &moments["mean"] * self.beta1 + gradient * (1.0 - self.beta1);
            let _ = moments.average("mean", self.beta2, gradient);
            shrink(weight) - direction.sign() * rate
        }
    }
}
