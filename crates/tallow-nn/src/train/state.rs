//! All that training changes, and the step that changes it.

use tallow_core::{Key, Result, Tree, value_and_grad};

use super::metrics::Average;
use super::{Metrics, Scores};
use crate::Context;
use crate::buckets::in_buckets;
use crate::data::{DataLoader, Portion};
use crate::optim::{Optimizer, settled};

/// A model in training, with its optimizer, its random key and its running statistics.
#[derive(Tree, Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct TrainState<M, O> {
    /// The model. After each step it holds the current running statistics, and so can be saved or served.
    pub model: M,
    /// The optimizer.
    pub optimizer: O,
    /// What the loss is given to run the model with.
    pub context: Context,
}

impl<M: Tree + Clone, O: Optimizer> TrainState<M, O> {
    /// The start of training. `key` is the source of dropout and of any other randomness in the loss.
    pub fn new(model: M, optimizer: O, key: Key) -> Self {
        TrainState { context: Context::training(key, &model), model, optimizer }
    }

    /// Takes one step down the gradient of `loss`, which returns a tensor or [`Metrics`].
    ///
    /// It maps trees to trees and reads no value, so it can run inside a transform.
    pub fn step<B, Y: Into<Metrics>>(
        self,
        batch: &B,
        loss: impl FnOnce(&M, &B, &mut Context) -> Y,
    ) -> (Self, Metrics) {
        let TrainState { model, optimizer, mut context } = self;
        let portion = context.portion.clone();
        let forward = |model: &M| {
            (portion.iter().fold(loss(model, batch, &mut context).into(), Metrics::weighted), context)
        };
        let ((metrics, mut context), gradients) = value_and_grad(forward, &model);
        let (gradients, metrics) = summed((gradients, metrics), context.portion.take());
        let (mut model, optimizer) = optimizer.update(model, &gradients);
        context.store_statistics(&mut model);
        settled((TrainState { model, optimizer, context }, metrics))
    }

    /// The mean of each metric over the examples of one epoch, with the model in inference mode.
    ///
    /// With a [sharded](DataLoader::shard) loader the ranks share the work, and all get the same scores.
    pub fn evaluate<B: Tree + Send + 'static, Y: Into<Metrics>>(
        &self,
        data: &DataLoader<B>,
        loss: impl Fn(&M, &B, &mut Context) -> Y,
    ) -> Result<Scores> {
        let (mut context, mut average) = (self.context.for_inference(), Average::default());
        for (step, batch) in (0..).zip(data.epoch(0)) {
            context.portion = data.portion(step);
            let metrics = data
                .portion(step)
                .iter()
                .fold(loss(&self.model, &batch?, &mut context).into(), Metrics::weighted);
            average.add(&summed(metrics, context.portion.take()).read()?, data.order().places(step).len());
        }
        Ok(average.finish())
    }
}

/// The sum over the ranks that share a batch, if any do.
fn summed<T: Tree>(mut parts: T, portion: Option<Portion>) -> T {
    if let Some(Portion { group, .. }) = portion {
        in_buckets(&mut parts, |_, _| true, |bucket| group.all_sum(bucket));
    }
    parts
}
