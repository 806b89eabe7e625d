//! Adam and its close relatives.

use tallow_core::Tensor;

use super::define::optimizer;
use super::state::{Formula, Moments, Rule, bias_correction, penalized, shrinking};

optimizer! {
    /// Steps by the average gradient over the root of its average square.
    Adam(AdamRule) {
        /// How slowly the average gradient forgets.
        beta1: f64 = 0.9, 0.0..1.0;
        /// How slowly the average square forgets.
        beta2: f64 = 0.999, 0.0..1.0;
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8, 0.0..;
        /// An L2 penalty, added to the gradient. [`AdamW`] decays the weights directly.
        weight_decay: f64 = 0.0, 0.0..;
        /// Divides by the largest average square so far.
        amsgrad: bool = false, ..;
    }
}

impl Rule for AdamRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        let names = ["mean", "square"].into_iter().chain(self.amsgrad.then_some("peak"));
        names.map(|name| (name, zeros.clone())).collect()
    }

    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula {
        self.clone().into_formula(rate, step)
    }
}

impl AdamRule {
    fn into_formula(self, rate: &Tensor, step: &Tensor) -> impl Formula + use<> {
        // Both corrections go into the scalars, which leaves one root and one division for each element.
        let root = bias_correction(self.beta2, step).sqrt();
        let (size, eps) = (rate * &root / bias_correction(self.beta1, step), root * self.eps);
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            let mean = moments.average("mean", self.beta1, &gradient);
            let mut square = moments.average("square", self.beta2, &gradient.square());
            if self.amsgrad {
                square = moments.advance("peak", |peak| peak.maximum(&square));
            }
            weight - mean * &size / (square.sqrt() + &eps)
        }
    }
}

optimizer! {
    /// [`Adam`] with weight decay that bypasses the averages.
    AdamW(AdamWRule) {
        /// How slowly the average gradient forgets.
        beta1: f64 = 0.9, 0.0..1.0;
        /// How slowly the average square forgets.
        beta2: f64 = 0.999, 0.0..1.0;
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8, 0.0..;
        /// Each step takes this share of a weight away, times the learning rate.
        weight_decay: f64 = 0.01, 0.0..;
        /// Divides by the largest average square so far.
        amsgrad: bool = false, ..;
    }
}

impl AdamWRule {
    fn without_decay(&self) -> AdamRule {
        let Self { beta1, beta2, eps, amsgrad, .. } = *self;
        AdamRule { beta1, beta2, eps, amsgrad, weight_decay: 0.0 }
    }
}

impl Rule for AdamWRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        self.without_decay().moments(zeros)
    }

    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula {
        let (adam, shrink) =
            (self.without_decay().into_formula(rate, step), shrinking(rate, self.weight_decay));
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            adam(&shrink(weight), gradient, moments)
        }
    }
}

optimizer! {
    /// [`Adam`] with a fading maximum of the gradient's size as its divisor.
    Adamax(AdamaxRule) {
        /// How slowly the average gradient forgets.
        beta1: f64 = 0.9, 0.0..1.0;
        /// How slowly the maximum fades.
        beta2: f64 = 0.999, 0.0..1.0;
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8, 0.0..;
        /// An L2 penalty, added to the gradient.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for AdamaxRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        vec![("mean", zeros.clone()), ("peak", zeros.clone())]
    }

    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula {
        let size = rate / bias_correction(self.beta1, step);
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let gradient = penalized(gradient, weight, self.weight_decay);
            let mean = moments.average("mean", self.beta1, &gradient);
            let peak = moments.advance("peak", |peak| (peak * self.beta2).maximum(gradient.abs() + self.eps));
            weight - mean * &size / peak
        }
    }
}
