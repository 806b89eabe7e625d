//! Which examples each step gets.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tallow_core::{Error, ErrorKind, Group, Key, Result, Tree, eval};

use super::prefetch::Prefetched;
use super::{Dataset, Portion};

/// Cuts a dataset into batches, epoch after epoch.
///
/// A step's batch depends on nothing but the step's number and these settings, so a run can start anywhere.
#[must_use]
pub struct DataLoader<B> {
    dataset: Arc<dyn Dataset<Batch = B>>,
    order: Order,
    prefetch: usize,
    group: Group,
}

/// All that decides which examples a step gets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    examples: usize,
    batch_size: usize,
    seed: Option<u64>,
    drops_last: bool,
}

impl<B: Tree + Send + 'static> DataLoader<B> {
    /// Batches in the dataset's order, of which an epoch's last may be smaller.
    pub fn new(dataset: impl Dataset<Batch = B>, batch_size: usize) -> Result<Self> {
        if dataset.is_empty() || batch_size == 0 {
            let cause =
                if dataset.is_empty() { "the dataset has no examples" } else { "the batch size is 0" };
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        let order = Order { examples: dataset.len(), batch_size, seed: None, drops_last: false };
        Ok(DataLoader { dataset: Arc::new(dataset), order, prefetch: 2, group: Group::alone() })
    }

    /// Gives each epoch its own random order.
    pub fn shuffle(self, seed: u64) -> Self {
        DataLoader { order: Order { seed: Some(seed), ..self.order }, ..self }
    }

    /// Leaves out an epoch's last batch if it is smaller than the others, so that all have one shape.
    pub fn drop_last(self) -> Self {
        DataLoader { order: Order { drops_last: true, ..self.order }, ..self }
    }

    /// How many batches another thread makes ahead of their use. The default is 2; with 0 there is no thread.
    pub fn prefetch(self, batches: usize) -> Self {
        DataLoader { prefetch: batches, ..self }
    }

    /// A loader of this rank's part of each batch, whose size stays that of all ranks together.
    ///
    /// If a batch doesn't divide, the first ranks get one more example, and a rank that is left with none gets a
    /// copy of the batch's first. The training loop shards its loaders itself, and weighs the parts.
    pub fn shard(&self, group: &Group) -> Self {
        DataLoader { dataset: self.dataset.clone(), group: group.clone(), ..*self }
    }

    /// How many batches an epoch has.
    pub fn steps_per_epoch(&self) -> u64 {
        self.order.steps_per_epoch()
    }

    /// The batches of one epoch, counting from 0.
    pub fn epoch(&self, epoch: u64) -> Batches<B> {
        let start = epoch.saturating_mul(self.steps_per_epoch());
        self.steps(start..start.saturating_add(self.steps_per_epoch()))
    }

    /// The batches of these steps, which count from 0 and run on through the epochs.
    pub fn steps(&self, steps: Range<u64>) -> Batches<B> {
        let (dataset, order, group) = (self.dataset.clone(), self.order, self.group.clone());
        let mut shuffled = None;
        let batches = steps.map(move |step| {
            let indices = order.indices(step, &mut shuffled)?;
            let own = Portion::of(indices.len(), &group).map_or(0..indices.len(), |portion| portion.held());
            let batch = dataset.batch(&indices[own])?;
            eval(&batch).map(|()| batch)
        });
        Batches(match self.prefetch {
            0 => Box::new(batches),
            ahead => match Prefetched::start(batches, ahead) {
                Ok(prefetched) => Box::new(prefetched),
                Err(cause) => Box::new([Err(Error::from(cause).context("starting to prefetch"))].into_iter()),
            },
        })
    }

    pub(crate) fn order(&self) -> Order {
        self.order
    }

    /// This rank's part of a step's batch, if it shares that.
    pub(crate) fn portion(&self, step: u64) -> Option<Portion> {
        Portion::of(self.order.places(step).len(), &self.group)
    }
}

impl Order {
    fn steps_per_epoch(self) -> u64 {
        let Order { examples, batch_size, .. } = self;
        (if self.drops_last { (examples / batch_size).max(1) } else { examples.div_ceil(batch_size) }) as u64
    }

    /// The places of a step's examples in its epoch's order.
    pub fn places(self, step: u64) -> Range<usize> {
        let start = (step % self.steps_per_epoch()) as usize * self.batch_size;
        start..start.saturating_add(self.batch_size).min(self.examples)
    }

    /// A step's examples. `shuffled` keeps the latest epoch's order between calls.
    fn indices(self, step: u64, shuffled: &mut Option<(u64, Vec<u64>)>) -> Result<Vec<usize>> {
        let Some(seed) = self.seed else { return Ok(self.places(step).collect()) };
        let epoch = step / self.steps_per_epoch();
        let (_, order) = match shuffled {
            Some(latest) if latest.0 == epoch => latest,
            _ => shuffled.insert((epoch, Key::new(seed).fold_in(epoch).permutation(self.examples).to_vec()?)),
        };
        Ok(order[self.places(step)].iter().map(|&index| index as usize).collect())
    }
}

/// Checkpoints hold this text and compare it, so its form is part of their format.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Order { examples, batch_size, seed, drops_last } = self;
        let seed = seed.map_or("none".to_string(), |seed| seed.to_string());
        write!(f, "examples={examples} batch_size={batch_size} seed={seed} drop_last={drops_last}")
    }
}

impl<B> fmt::Debug for DataLoader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataLoader({})", self.order)
    }
}

/// Computed batches, in the order of their steps.
#[must_use]
pub struct Batches<B>(Box<dyn Iterator<Item = Result<B>> + Send>);

impl<B> Iterator for Batches<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        self.0.next()
    }
}
