//! What changes as a model runs.

use std::collections::BTreeMap;

use tallow_core::__macros::{Leaf, Visitor};
use tallow_core::internal::uniform_after;
use tallow_core::{DType, Dim, Error, ErrorKind, Key, LayerPath, Tensor, Tree};

use crate::data::Portion;
use crate::labels::labels;

/// The mode, the random key and the running statistics of a model's forward passes.
///
/// A model never changes, so what a pass would change in it is kept here. The context has the same structure
/// before and after each pass.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let mut model = BatchNorm::new(1, &Weights::random(0))?;
/// let mut context = Context::training(Key::new(0), &model);
/// let _ = model.forward(&Tensor::new([[9.0f32], [11.0]]), &mut context);
/// context.store_statistics(&mut model);
/// assert_eq!(Weights::from_tree(&model).get("running_mean", [1])?.item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone, Debug)]
pub struct Context {
    #[tree(static)]
    is_training: bool,
    key: Key,
    /// By each tensor's path in the model's weights.
    statistics: BTreeMap<String, Tensor>,
    /// This rank's examples, during a step that several ranks share.
    #[tree(static)]
    pub(crate) portion: Option<Portion>,
}

impl Context {
    /// A context in which dropout does nothing, and norms use the statistics that the model holds.
    pub fn inference() -> Context {
        Context { is_training: false, key: Key::new(0), statistics: BTreeMap::new(), portion: None }
    }

    /// A context for training `model`, which starts from the model's running statistics.
    pub fn training(key: Key, model: &(impl Tree + ?Sized)) -> Context {
        let mut statistics = BTreeMap::new();
        for (path, tensor) in statistic_paths(model).into_iter().zip(model.tensors()) {
            let Some(path) = path else { continue };
            let clash = |tensor: &mut Tensor| {
                let cause = format!("two layers keep `{path}`; give each its own place with `Weights::at`");
                *tensor = Error::new(ErrorKind::InvalidInput, cause).into();
            };
            statistics.entry(path.to_string()).and_modify(clash).or_insert_with(|| tensor.frozen(false));
        }
        Context { is_training: true, key, statistics, portion: None }
    }

    /// A copy for inference with the statistics gathered so far, as validation needs. Given to a pretrained part
    /// during training, it keeps that part's statistics as they are.
    #[must_use]
    pub fn for_inference(&self) -> Context {
        Context { is_training: false, ..self.clone() }
    }

    /// Whether layers should behave as in training.
    pub fn is_training(&self) -> bool {
        self.is_training
    }

    /// A key that no other call gives, nor any other rank of a data-parallel run.
    pub fn next_key(&mut self) -> Key {
        let key = self.next_shared_key();
        self.portion.iter().fold(key, |key, portion| key.fold_in(portion.group.rank()))
    }

    /// New numbers from 0 to 1. With the batch as their first axis, a rank gets its rows of what one process would.
    pub(crate) fn uniform(&mut self, shape: &[Dim]) -> Tensor {
        let key = self.next_shared_key();
        match &self.portion {
            Some(portion) => uniform_after(&key, portion.before(shape.iter().copied().product()), shape),
            None => key.uniform(shape, DType::F32),
        }
    }

    fn next_shared_key(&mut self) -> Key {
        let [kept, given] = self.key.split();
        self.key = kept;
        given
    }

    /// Puts the running statistics into `model`, which can then be saved or served without this context.
    pub fn store_statistics(&self, model: &mut (impl Tree + ?Sized)) {
        let mut paths = statistic_paths(model).into_iter();
        model.for_each_tensor_mut(&mut |tensor| {
            if let Some(current) = paths.next().flatten().and_then(|path| self.statistics.get(path.as_str()))
            {
                *tensor = current.clone();
            }
        });
    }

    pub(crate) fn read(&self, statistic: &Statistic) -> Tensor {
        self.statistics.get(statistic.path.0.as_str()).unwrap_or(&statistic.stored).clone()
    }

    pub(crate) fn update(&mut self, statistic: &Statistic, next: impl FnOnce(&Tensor) -> Tensor) {
        let value = next(&self.read(statistic)).stop_gradient();
        self.statistics.insert(statistic.path.0.to_string(), value);
    }
}

/// A tensor of a model that forward passes update, and gradients don't.
#[derive(Clone, Debug)]
pub(crate) struct Statistic {
    path: StatisticPath,
    stored: Tensor,
}

/// Comes before a statistic's tensor in a walk.
#[derive(Clone, Debug, PartialEq)]
struct StatisticPath(LayerPath);

impl Statistic {
    pub fn new(path: LayerPath, stored: &Tensor) -> Statistic {
        Statistic { path: StatisticPath(path), stored: stored.frozen(true) }
    }
}

impl Tree for Statistic {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.setting(&self.path);
        visitor.tensor(&self.stored);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        visit(Leaf::Tensor(&mut self.stored));
        // If it could be thawed, weight decay would wear it away.
        self.stored = self.stored.frozen(true);
    }
}

/// For each tensor of `model`, its path if it is a statistic.
fn statistic_paths(model: &(impl Tree + ?Sized)) -> Vec<Option<LayerPath>> {
    labels(model, |StatisticPath(path)| [path.clone()])
}
