//! Losses for classification.

use tallow_core::internal::op;
use tallow_core::{DType, Result, Tensor};

use super::{Reduction, expect_same_shape, loss};
use crate::checks::{are_equal, ensure, sizes};
use crate::layers::softplus;
use crate::precision::widened;

/// The options of [`cross_entropy_with`] and [`nll_loss_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClassOptions {
    axis: isize,
    ignored_label: i64,
    class_weights: Option<Tensor>,
    label_smoothing: f64,
    reduction: Reduction,
}

impl Default for ClassOptions {
    fn default() -> Self {
        Self {
            axis: -1,
            ignored_label: -100,
            class_weights: None,
            label_smoothing: 0.0,
            reduction: Reduction::Mean,
        }
    }
}

impl ClassOptions {
    /// The mean loss, with the classes on the last axis and the label -100 ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axis of the classes. PyTorch's is 1.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Examples with this label have no loss and no gradient, and don't count in the mean.
    pub fn ignore_label(self, ignored_label: i64) -> Self {
        Self { ignored_label, ..self }
    }

    /// A weight for each class. With integer labels, the mean divides by the sum of their weights.
    pub fn class_weights(self, weights: &Tensor) -> Self {
        Self { class_weights: Some(weights.clone()), ..self }
    }

    /// Spreads this share of each target evenly over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }

    /// What becomes of the examples' losses.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The loss from log-probabilities whose classes are already last.
    fn loss(&self, log_probabilities: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let (smoothing, classes) = (self.label_smoothing, log_probabilities.dim(-1));
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            InvalidInput,
            "the label smoothing {smoothing} isn't from 0 to 1"
        );
        log_probabilities.check().and(targets.check())?;
        let weights = self.class_weights.as_ref().map(|weights| weights.cast(log_probabilities.dtype()));
        if let Some(weights) = &weights {
            ensure!(
                are_equal(&sizes(weights)?, &[classes])?,
                Shape,
                "{classes} classes have weights of {:?}",
                weights.all_dims()
            );
        }
        let weighted = || weights.iter().fold(log_probabilities.clone(), |all, weights| all * weights);
        let smoothed = |on_target: Tensor| {
            if smoothing == 0.0 {
                -on_target
            } else {
                on_target * (smoothing - 1.0) - weighted().mean(-1) * smoothing
            }
        };
        if targets.dtype().is_float() || targets.dtype().is_complex() {
            let targets = widened(targets).moveaxis(self.axis, -1);
            expect_same_shape(log_probabilities, &targets)
                .map_err(|error| error.context("float targets are probabilities"))?;
            return Ok(self.reduction.apply(smoothed((weighted() * targets).sum(-1))));
        }
        let (labels, is_counted) = self.labels(log_probabilities, targets)?;
        let picked = log_probabilities.take_along_axis(&labels.unsqueeze(-1), -1).squeeze(-1);
        let (picked, shares) = match &weights {
            Some(weights) => {
                let shares = weights.take(&labels, 0);
                (picked * &shares, is_counted.select(shares, 0))
            }
            None => (picked, is_counted.cast(log_probabilities.dtype())),
        };
        let losses = is_counted.select(smoothed(picked), 0);
        Ok(if self.reduction == Reduction::Mean {
            losses.sum(..) / shares.sum(..)
        } else {
            self.reduction.apply(losses)
        })
    }

    /// The labels as indices, and which of them count.
    fn labels(&self, scores: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
        let (shape, given) = (sizes(scores)?, sizes(targets)?);
        let examples = &shape[..shape.len() - 1];
        ensure!(
            are_equal(examples, &given)?,
            Shape,
            "scores for {examples:?} examples have labels of {given:?}"
        );
        let labels = targets.cast(DType::I64);
        let is_counted = labels.ne(self.ignored_label);
        // A negative index would count from the end. Moved past the end, it is an error.
        Ok((is_counted.select(labels.lt(0).select(scores.dim(-1), &labels), 0), is_counted))
    }
}

/// The mean cross-entropy of `[.., classes]` logits.
///
/// `targets` are `[..]` integer labels, of which -100 is ignored, or `[.., classes]` float probabilities.
/// Any other label that is no class is an error when the loss is computed.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::loss::cross_entropy;
/// let logits = Tensor::new([[0.0f32, 0.0], [5.0, -5.0]]);
/// let loss = cross_entropy(&logits, &Tensor::new([1, -100]));
/// assert!((loss.item::<f32>()? - 2f32.ln()).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Tensor {
    cross_entropy_with(logits, targets, &ClassOptions::new())
}

/// [`cross_entropy`] with options.
#[track_caller]
pub fn cross_entropy_with(logits: &Tensor, targets: &Tensor, options: &ClassOptions) -> Tensor {
    op("cross_entropy", || options.loss(&widened(logits).moveaxis(options.axis, -1).log_softmax(-1), targets))
}

/// [`cross_entropy`] for scores that are already log-probabilities.
#[track_caller]
pub fn nll_loss(log_probabilities: &Tensor, targets: &Tensor) -> Tensor {
    nll_loss_with(log_probabilities, targets, &ClassOptions::new())
}

/// [`nll_loss`] with options.
#[track_caller]
pub fn nll_loss_with(log_probabilities: &Tensor, targets: &Tensor, options: &ClassOptions) -> Tensor {
    op("nll_loss", || options.loss(&widened(log_probabilities).moveaxis(options.axis, -1), targets))
}

/// `-target * log(p) - (1 - target) * log(1 - p)`. As in PyTorch, a logarithm is -100 at least.
#[track_caller]
pub fn binary_cross_entropy(probabilities: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("binary_cross_entropy", [probabilities, targets], reduction, |[p, target]| {
        let (is_zero, is_one) = (p.eq(0), p.eq(1));
        let log_yes = is_zero.select(-100, is_zero.select(1, &p).log().maximum(-100));
        let log_no = is_one.select(-100, (-is_one.select(0, &p)).log1p());
        Ok((&target - 1) * log_no - target * log_yes)
    })
}

/// [`binary_cross_entropy`] of the sigmoid of `logits`, accurate where that rounds to 0 or 1.
#[track_caller]
pub fn binary_cross_entropy_with_logits(logits: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("binary_cross_entropy_with_logits", [logits, targets], reduction, |[x, target]| {
        Ok((1 - &target) * &x + softplus(&-x))
    })
}

/// `max(1 - score * target, 0)`, for targets of 1 and -1.
#[track_caller]
pub fn hinge_loss(scores: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("hinge_loss", [scores, targets], reduction, |[score, target]| Ok((1 - score * target).relu()))
}

/// The Kullback-Leibler divergence of a prediction from `targets`, which are probabilities.
///
/// It sums over the last axis, so the mean is PyTorch's `batchmean`.
#[track_caller]
pub fn kl_div_loss(log_probabilities: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
    loss("kl_div_loss", [log_probabilities, targets], reduction, |[predicted, target]| {
        let is_impossible = target.eq(0);
        let log_ratio = is_impossible.select(0, is_impossible.select(1, &target).log() - predicted);
        Ok((target * log_ratio).sum(-1))
    })
}
