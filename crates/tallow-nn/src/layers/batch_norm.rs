//! The norm whose statistics come from the whole batch.

use tallow_core::internal::op;
use tallow_core::{DType, Dim, LayerPath, Result, Tensor, Tree, layer_span};

use super::norm::{Affine, expect_channels, per_channel};
use crate::checks::ensure;
use crate::context::Statistic;
use crate::data::Portion;
use crate::precision::{in_full_precision, widened};
use crate::{Context, Init, Module, Weights};

/// Gives each channel of `[batch, channels, ..]` mean 0 and variance 1, then a learned scale and shift.
///
/// Training uses the batch's statistics and folds them into running ones in the [`Context`], which inference
/// uses. It stands for PyTorch's `BatchNorm1d`, `2d` and `3d`, and in a data-parallel run for `SyncBatchNorm`.
#[derive(Tree, Clone, Debug)]
pub struct BatchNorm {
    #[tree(flatten)]
    affine: Option<Affine>,
    running_mean: Statistic,
    running_var: Statistic,
    num_batches_tracked: Statistic,
    #[tree(static)]
    channels: usize,
    #[tree(static)]
    eps: f64,
    #[tree(static)]
    momentum: f64,
    path: LayerPath,
}

impl BatchNorm {
    /// Takes `weight`, `bias` and the running statistics from `weights`.
    pub fn new(channels: usize, weights: &Weights) -> Result<BatchNorm> {
        Ok(BatchNorm {
            affine: Some(Affine::new(channels, weights)?),
            ..BatchNorm::without_affine(channels, weights)?
        })
    }

    /// Takes only `running_mean`, `running_var` and, if it is there, `num_batches_tracked` from `weights`.
    pub fn without_affine(channels: usize, weights: &Weights) -> Result<BatchNorm> {
        const COUNT: &str = "num_batches_tracked";
        let path = weights.path();
        // A half type would round away the small steps of a running average.
        let running = |name, init| -> Result<_> {
            Ok(Statistic::new(path.join(name), &widened(&weights.get_or_init(name, [channels], init)?)))
        };
        let count =
            if weights.contains(COUNT) { weights.get(COUNT, ())? } else { Tensor::zeros((), DType::I64) };
        Ok(BatchNorm {
            affine: None,
            running_mean: running("running_mean", Init::ZEROS)?,
            running_var: running("running_var", Init::ONES)?,
            num_batches_tracked: Statistic::new(path.join(COUNT), &count),
            channels,
            eps: 1e-5,
            momentum: 0.1,
            path,
        })
    }

    /// Adds `eps` to the variance, in place of 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> BatchNorm {
        BatchNorm { eps, ..self }
    }

    /// Gives each batch this share in the running statistics, in place of 0.1.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> BatchNorm {
        BatchNorm { momentum, ..self }
    }

    /// `x` less the batch's mean, and the batch's variance.
    fn centre_on_batch(&self, x: &Tensor, context: &mut Context) -> (Tensor, Tensor) {
        let axes: Vec<_> = (0..x.rank()).filter(|&axis| axis != 1).collect();
        let mean_of = |x: &Tensor| match &context.portion {
            Some(portion) => mean_over_ranks(x, &axes, portion),
            None => (x.mean(&axes[..]), Tensor::full((), values_per_channel(x), x.dtype())),
        };
        let (mean, count) = mean_of(x);
        let centred = x - per_channel(&mean, x);
        let variance = mean_of(&centred.square()).0;
        let unbiased = variance.stop_gradient() * &count / (count - 1);
        for (running, latest) in [(&self.running_mean, mean.stop_gradient()), (&self.running_var, unbiased)] {
            context.update(running, |old| (old + (latest - old) * self.momentum).cast(old.dtype()));
        }
        context.update(&self.num_batches_tracked, |count| count + 1);
        (centred, variance)
    }
}

impl Module for BatchNorm {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let _span = layer_span!("batch_norm", &self.path);
        op("batch_norm", || {
            expect_channels(x, self.channels)?;
            if context.is_training() && !x.is_shapeless() {
                let count =
                    context.portion.iter().fold(values_per_channel(x), |own, portion| portion.in_all(own));
                let has_spread = count.get()? > 1;
                ensure!(
                    has_spread,
                    Shape,
                    "training needs two values or more for each channel of {:?}",
                    x.all_dims()
                );
            }
            // The batch's statistics would hide an error that the running ones carry.
            context.read(&self.running_mean).check()?;
            Ok(in_full_precision(x, |x| {
                let (centred, variance) = if context.is_training() {
                    self.centre_on_batch(x, context)
                } else {
                    (x - per_channel(&context.read(&self.running_mean), x), context.read(&self.running_var))
                };
                let scale = (variance + self.eps).rsqrt();
                match &self.affine {
                    Some(Affine { weight, bias }) => {
                        centred * per_channel(&(scale * weight), x) + per_channel(bias, x)
                    }
                    None => centred * per_channel(&scale, x),
                }
            }))
        })
    }
}

/// The mean over all ranks' examples, and how many values that is over.
fn mean_over_ranks(x: &Tensor, axes: &[usize], portion: &Portion) -> (Tensor, Tensor) {
    let own = Tensor::concat(&[x.sum(axes), Tensor::full([1], values_per_channel(x), x.dtype())], 0);
    let all = portion.group.all_sum(&(own * i32::from(portion.is_counted())));
    let count = all.get(0, -1).stop_gradient();
    (all.narrow(0, 0, x.dim(1)) / &count, count)
}

fn values_per_channel(x: &Tensor) -> Dim {
    x.all_dims().into_iter().skip(2).product::<Dim>() * x.dim(0)
}
