//! The training loop.

use std::mem;
use std::path::PathBuf;

use tallow_core::{Error, ErrorKind, Group, Result, Tree, compile};

use super::log::Split;
use super::metrics::Average;
use super::progress::Progress;
use super::{Metrics, TrainState, checkpoint, ranks};
use crate::Context;
use crate::data::DataLoader;
use crate::optim::Optimizer;

/// Runs training steps over a loader's batches, with progress, validation, a log and checkpoints.
///
/// Under `mpirun` it is data-parallel: each rank computes a part of every batch, and the first writes the progress
/// and the files. The loaders' batch sizes are those of all ranks together.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::{data::*, optim::*, train::*, *};
/// let x = Key::new(0).normal([64, 2], DType::F32);
/// let data = DataLoader::new(TensorDataset::new((x.clone(), x.sum(keep(1))))?, 16)?.shuffle(0);
/// let loss = |model: &Linear, (x, y): &(Tensor, Tensor), _: &mut Context| (model.forward(x) - y).square().mean(..);
///
/// let model = Linear::new(2, 1, &Weights::random(0))?;
/// let state = TrainState::new(model.clone(), Sgd::new(0.2, &model), Key::new(0));
/// let state = Trainer::new(&data).epochs(10).fit(state, loss)?;
/// assert!(state.evaluate(&data, loss)?.loss() < 1e-4);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Trainer<'a, B> {
    data: &'a DataLoader<B>,
    validation: Option<&'a DataLoader<B>>,
    steps: u64,
    folder: Option<PathBuf>,
    checkpoint_every: Option<u64>,
    group: Option<Group>,
    is_quiet: bool,
    is_compiled: bool,
}

impl<'a, B: Tree + Clone + Send + 'static> Trainer<'a, B> {
    /// One epoch over `data`, with no files.
    pub fn new(data: &'a DataLoader<B>) -> Self {
        let steps = data.steps_per_epoch();
        Trainer {
            data,
            validation: None,
            steps,
            folder: None,
            checkpoint_every: None,
            group: None,
            is_quiet: false,
            is_compiled: true,
        }
    }

    /// The length of the whole run in epochs, those before a checkpoint included.
    pub fn epochs(self, epochs: u64) -> Self {
        Trainer { steps: epochs.saturating_mul(self.data.steps_per_epoch()), ..self }
    }

    /// The length of the whole run in batches, those before a checkpoint included.
    pub fn steps(self, steps: u64) -> Self {
        Trainer { steps, ..self }
    }

    /// Evaluates the model on `data` after each epoch, and at the end.
    pub fn validate(self, data: &'a DataLoader<B>) -> Self {
        Trainer { validation: Some(data), ..self }
    }

    /// Keeps `checkpoint.safetensors`, `log.csv` and `curves.svg` in `folder`, and resumes from what is there.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Trainer { folder: Some(folder.into()), ..self }
    }

    /// Saves to the [`folder`](Self::folder) once in this many steps, and at the end. The default is an epoch.
    pub fn checkpoint_every(self, steps: u64) -> Self {
        Trainer { checkpoint_every: Some(steps), ..self }
    }

    /// Shares the batches among these ranks, and not the [world](Group::world). With [`Group::alone`], each process
    /// under a launcher trains by itself.
    pub fn group(self, group: &Group) -> Self {
        Trainer { group: Some(group.clone()), ..self }
    }

    /// Writes nothing to standard error.
    pub fn quiet(self) -> Self {
        Trainer { is_quiet: true, ..self }
    }

    /// Runs the loss at every step, so that it can read values or keep state of its own. By default the step is
    /// [compiled](tallow_core::compile), and the loss runs once for each shape of batch.
    pub fn uncompiled(self) -> Self {
        Trainer { is_compiled: false, ..self }
    }

    /// Trains `state` to lower `loss`, which returns a tensor or [`Metrics`].
    ///
    /// A loss or a weight that stops being finite ends the run with an error, and the last checkpoint stays.
    pub fn fit<M: Tree + Clone, O: Optimizer, Y: Into<Metrics>>(
        &self,
        state: TrainState<M, O>,
        loss: impl Fn(&M, &B, &mut Context) -> Y + Sync,
    ) -> Result<TrainState<M, O>> {
        let group = self.group.clone().map_or_else(Group::world, Ok)?;
        group.agree(self.expect_same_on(&group).and_then(|()| self.run(state, loss, &group)))
    }

    fn expect_same_on(&self, group: &Group) -> Result<()> {
        let validation = self.validation.map_or("none".into(), |data| data.order().to_string());
        let (order, steps, has_folder) = (self.data.order(), self.steps, self.folder.is_some());
        let interval = self.checkpoint_interval()?;
        let settings = format!(
            "{order} steps={steps} folder={has_folder} checkpoint_every={interval} validation: {validation}"
        );
        ranks::expect_same(&settings, group)
    }

    fn run<M: Tree + Clone, O: Optimizer, Y: Into<Metrics>>(
        &self,
        state: TrainState<M, O>,
        loss: impl Fn(&M, &B, &mut Context) -> Y + Sync,
        group: &Group,
    ) -> Result<TrainState<M, O>> {
        let plain = |(state, batch): (TrainState<M, O>, B)| state.step(&batch, &loss);
        let compiled = compile(plain);
        let take_step =
            |argument| if self.is_compiled { compiled.call(argument) } else { Ok(plain(argument)) };

        let (data, validation) = (self.data.shard(group), self.validation.map(|data| data.shard(group)));
        let (order, epoch_length) = (data.order(), data.steps_per_epoch());
        let checkpoint_every = self.checkpoint_interval()?;
        let (mut folder, mut state, done) =
            ranks::start(state, self.folder.as_deref(), order.to_string(), group)?;
        let (mut progress, mut average) =
            (Progress::start(done, self.steps, self.is_quiet || group.rank() > 0), Average::default());
        // A model may hold infinities on purpose, as a mask does.
        let intended = count_not_finite(&state.model)?;
        if done > 0 {
            progress.note(format_args!("resuming after step {done} of {}", self.steps));
        }

        for (index, batch) in (done..self.steps).zip(data.steps(done..self.steps)) {
            let (step, epoch) = (index + 1, index / epoch_length + 1);
            let at_step = |error: Error| error.context(format_args!("step {step}"));
            let mut record = |split, scores: &_| {
                folder.as_mut().map_or(Ok(()), |run| run.record(step, epoch, split, scores))
            };

            let metrics;
            state.context.portion = data.portion(index);
            (state, metrics) = take_step((state, batch.map_err(at_step)?)).map_err(at_step)?;
            let scores = metrics
                .read()
                .and_then(|scores| tallow_core::eval(&state).map(|()| scores))
                .map_err(at_step)?;
            record(Split::Train, &scores)?;
            if !scores.loss().is_finite() {
                let cause =
                    format!("the loss is {}; check the data, or lower the learning rate", scores.loss());
                return Err(at_step(Error::new(ErrorKind::InvalidInput, cause)));
            }
            average.add(&scores, order.places(index).len());
            progress.advance(step, &scores);

            let is_due = |interval| step.is_multiple_of(interval) || step == self.steps;
            if is_due(epoch_length) {
                let mut summary = mem::take(&mut average).finish().to_string();
                if let Some(data) = &validation {
                    let scores = state.evaluate(data, &loss).map_err(|error| error.context("validation"))?;
                    record(Split::Validation, &scores)?;
                    summary += &format!("; validation {scores}");
                }
                progress.note(format_args!("epoch {epoch}, step {step}: {summary}"));
            }
            if is_due(checkpoint_every) {
                // The loss is from before the update, which a bad gradient may have spoiled.
                if count_not_finite(&state.model)? > intended {
                    let cause =
                        "some weights are no longer finite; look for a gradient that is NaN or too large";
                    return Err(at_step(Error::new(ErrorKind::InvalidInput, cause)));
                }
                match &folder {
                    Some(folder) => folder.save(&state, step)?,
                    None if self.folder.is_some() => drop(checkpoint::collect(&state)?),
                    None => {}
                }
            }
        }
        Ok(state)
    }

    fn checkpoint_interval(&self) -> Result<u64> {
        let cause = match self.checkpoint_every {
            None => return Ok(self.data.steps_per_epoch()),
            Some(0) => "checkpoints can't be 0 steps apart",
            Some(_) if self.folder.is_none() => "checkpoints need a folder; name one with `Trainer::folder`",
            Some(steps) => return Ok(steps),
        };
        Err(Error::new(ErrorKind::InvalidInput, cause))
    }
}

/// How many elements of the trained weights are NaN or infinite.
fn count_not_finite(model: &impl Tree) -> Result<i64> {
    let trained =
        model.tensors().into_iter().filter(|weight| weight.dtype().is_float() && !weight.is_frozen());
    trained.map(|weight| (!weight.isfinite()).sum(..).item::<i64>()).sum()
}
