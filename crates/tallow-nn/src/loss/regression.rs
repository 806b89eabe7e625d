//! Losses for regression.

use std::f64::consts::LN_2;

use tallow_core::Tensor;

use super::{Reduction, loss};
use crate::checks::ensure;
use crate::layers::softplus;
use crate::precision::widened;

/// The squared error.
#[track_caller]
pub fn mse_loss(predictions: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("mse_loss", [predictions, targets], reduction, |[x, target]| Ok((x - target).square()))
}

/// The absolute error.
#[track_caller]
pub fn l1_loss(predictions: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("l1_loss", [predictions, targets], reduction, |[x, target]| Ok((x - target).abs()))
}

/// Half the squared error up to an error of `delta`, and a straight line from there.
#[track_caller]
pub fn huber_loss(predictions: &Tensor, targets: &Tensor, delta: f64, reduction: Reduction) -> Tensor {
    loss("huber_loss", [predictions, targets], reduction, |[x, target]| {
        ensure!(delta > 0.0, InvalidInput, "delta is {delta}, and must be positive");
        Ok(huber(&(x - target), delta))
    })
}

/// [`huber_loss`] divided by `beta`, so that the line has slope 1. A `beta` of 0 gives [`l1_loss`].
#[track_caller]
pub fn smooth_l1_loss(predictions: &Tensor, targets: &Tensor, beta: f64, reduction: Reduction) -> Tensor {
    loss("smooth_l1_loss", [predictions, targets], reduction, |[x, target]| {
        ensure!(beta >= 0.0, InvalidInput, "beta is {beta}, and can't be negative");
        Ok(if beta == 0.0 { (x - target).abs() } else { huber(&(x - target), beta) / beta })
    })
}

fn huber(error: &Tensor, delta: f64) -> Tensor {
    let size = error.abs();
    size.lt(delta).select(error.square() * 0.5, (size - 0.5 * delta) * delta)
}

/// `log(cosh(error))`, without overflow.
#[track_caller]
pub fn log_cosh_loss(predictions: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("log_cosh_loss", [predictions, targets], reduction, |[x, target]| {
        let error = x - target;
        Ok(softplus(&(&error * 2)) - error - LN_2)
    })
}

/// The negative log-likelihood of `targets` under normal distributions, less its constant `log(2π) / 2`.
///
/// `variances` broadcast to the means. One under 1e-6 counts as 1e-6, and still gets a gradient.
#[track_caller]
pub fn gaussian_nll_loss(
    means: &Tensor,
    targets: &Tensor,
    variances: &Tensor,
    reduction: Reduction,
) -> Tensor {
    loss("gaussian_nll_loss", [means, targets], reduction, |[mean, target]| {
        let given = widened(variances).broadcast_to(mean.all_dims());
        let fixed = given.stop_gradient();
        let variance = (given - &fixed) + fixed.maximum(1e-6);
        Ok((variance.log() + (mean - target).square() / variance) * 0.5)
    })
}
