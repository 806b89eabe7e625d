//! An adaptive optimizer whose state is far smaller than the model.

use tallow_core::{Tensor, keep};

use super::define::optimizer;
use super::state::{Formula, Moments, Rule, shrinking};

optimizer! {
    /// Keeps a matrix's average squared gradient as one row and one column.
    ///
    /// Steps are relative to the size of the weight: the learning rate, usually 0.01, is the largest share,
    /// and `1 / sqrt(step)` takes over once it is smaller.
    Adafactor(AdafactorRule) {
        /// Step `t` has the share `t^beta2_decay` in the averages.
        beta2_decay: f64 = -0.8, ..=0.0;
        /// The smallest size that a weight counts as having, so that zeros can move.
        min_scale: f64 = 1e-3, 0.0..;
        /// The largest root mean square of a direction.
        clip_threshold: f64 = 1.0, 1.0..;
        /// Each step takes this share of a weight away, times the learning rate.
        weight_decay: f64 = 0.0, 0.0..;
    }
}

impl Rule for AdafactorRule {
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)> {
        match zeros.rank() {
            0 | 1 => vec![("square", zeros.clone())],
            _ => vec![
                ("rows", zeros.sum(keep(-1)).zeros_like()),
                ("columns", zeros.sum(keep(-2)).zeros_like()),
            ],
        }
    }

    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula {
        let (share, relative_size) = (step.pow(self.beta2_decay), rate.minimum(step.rsqrt()));
        let shrink = shrinking(rate, self.weight_decay);
        move |weight: &Tensor, gradient: &Tensor, moments: &mut Moments| {
            let eps = weight.dtype().epsilon();
            let mut average = |name, value: Tensor| moments.advance(name, |old| old + (value - old) * &share);
            let square = gradient.square();
            let estimate = if weight.rank() < 2 {
                average("square", square)
            } else {
                let rows = average("rows", square.mean(keep(-1)));
                &rows / rows.mean(keep(-2)).maximum(eps) * average("columns", square.mean(keep(-2)))
            };
            let direction = gradient / estimate.maximum(eps * eps).sqrt();
            let excess = (root_mean_square(&direction) / self.clip_threshold).maximum(1);
            let size = root_mean_square(weight).maximum(self.min_scale) * &relative_size / excess;
            shrink(weight) - direction * size
        }
    }
}

fn root_mean_square(x: &Tensor) -> Tensor {
    x.square().mean(..).sqrt()
}
