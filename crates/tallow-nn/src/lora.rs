//! Low-rank adapters for the linear layers of any model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tallow_core::internal::mark_as_weight;
use tallow_core::{Error, ErrorKind, LayerPath, Result, Tensor, Tree, Weight};

use crate::checks::ensure;
use crate::labels::labels;
use crate::precision::{wide_dtype, widened};
use crate::weights::key_for;
use crate::{Init, Shard, Weights};

const DOWN: &str = "lora_A.weight";
const UP: &str = "lora_B.weight";

/// A low-rank adapter: each chosen [`Linear`](crate::Linear) acts as if its weight were
/// `weight + alpha / rank * B · A`, and only `A` and `B` are trained.
///
/// It reaches the layers through their [`Weights`], so a model's code needs no change.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let build = |weights: &Weights| Linear::new(64, 64, &weights.at("query"));
/// let (weights, lora) = (Weights::random(0), Lora::new(4, ["query"]).with_alpha(8.0));
/// let adapted = lora.apply(&weights, build)?;
/// // Train `adapted`, then:
/// let trained = lora.updated_from(&adapted);
/// let merged = trained.merge(&weights, build)?;
/// assert_eq!(merged.tensors().len(), 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lora {
    rank: usize,
    alpha: f64,
    seed: u64,
    targets: Vec<String>,
    whole_parts: Vec<String>,
    tensors: BTreeMap<String, Tensor>,
}

impl Lora {
    /// A fresh adapter, which changes nothing until it is trained. `alpha` starts equal to `rank`.
    ///
    /// It adapts each linear layer whose path is one of `targets`, or ends in a dot and one of them.
    pub fn new(rank: usize, targets: impl IntoIterator<Item = impl Into<String>>) -> Lora {
        let targets = targets.into_iter().map(Into::into).collect();
        Lora { rank, alpha: rank as f64, seed: 0, targets, whole_parts: Vec::new(), tensors: BTreeMap::new() }
    }

    /// Scales the adapter's share by `alpha / rank`.
    #[must_use]
    pub fn with_alpha(self, alpha: f64) -> Lora {
        Lora { alpha, ..self }
    }

    /// Seeds the first values of each `A`. The default is 0.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Lora {
        Lora { seed, ..self }
    }

    /// Trains these parts in full, as a new head needs, and keeps their tensors with the adapter.
    /// They are named as targets are, and the model's fields must have the names of its weights.
    #[must_use]
    pub fn with_whole_parts(self, parts: impl IntoIterator<Item = impl Into<String>>) -> Lora {
        Lora { whole_parts: parts.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gives the adapter trained values, named as by [`tensors`](Lora::tensors). They then choose the layers.
    #[must_use]
    pub fn with_tensors(self, tensors: impl IntoIterator<Item = (String, Tensor)>) -> Lora {
        Lora { tensors: tensors.into_iter().collect(), ..self }
    }

    /// The number of rows of each `A`.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The numerator of the adapter's scale.
    pub fn alpha(&self) -> f64 {
        self.alpha
    }

    /// The names of the parts that are trained in full.
    pub fn whole_parts(&self) -> &[String] {
        &self.whole_parts
    }

    /// `PATH.lora_A.weight` and `PATH.lora_B.weight` for each layer, and the tensors of the whole parts.
    /// A fresh adapter has none.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// The model that `build` makes from `weights`, with the adapter in place and all else frozen.
    pub fn apply<M>(&self, weights: &Weights, build: impl FnOnce(&Weights) -> Result<M>) -> Result<M> {
        self.build(false, weights, build)
    }

    /// The model that `build` makes from `weights` with the adapter added into them. It runs at full speed.
    /// A quantized layer keeps the adapter beside its weight instead.
    pub fn merge<M>(&self, weights: &Weights, build: impl FnOnce(&Weights) -> Result<M>) -> Result<M> {
        self.build(true, weights, build)
    }

    /// This adapter with the values that it now has in `model`, which came from [`apply`](Lora::apply).
    #[must_use]
    pub fn updated_from(&self, model: &impl Tree) -> Lora {
        let paths = labels(model, |Site(layer)| [layer.join(DOWN), layer.join(UP)]);
        let owned = model.named_tensors().into_iter().zip(paths).filter_map(|((name, tensor), path)| {
            let name = path.map(|path| path.to_string()).or(self.owns(&name).then_some(name))?;
            Some((name, tensor.clone()))
        });
        self.clone().with_tensors(owned)
    }

    fn build<M>(
        &self,
        merges: bool,
        weights: &Weights,
        build: impl FnOnce(&Weights) -> Result<M>,
    ) -> Result<M> {
        ensure!(self.rank > 0, InvalidInput, "an adapter's rank can't be 0");
        ensure!(weights.adapting.is_none(), Unsupported, "these weights already have an adapter");
        let adapting = Arc::new(Adapting { lora: self.clone(), merges, used: Mutex::default() });
        let mut weights = weights.clone();
        weights.adapting = Some(adapting.clone());
        let model = build(&weights)?;
        // An adapter that misses its layers would silently leave the model as it was.
        let used = adapting.used();
        if let Some(name) = self.tensors.keys().find(|name| !used.contains(*name)) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the model has no place for the adapter's `{name}`"),
            ));
        }
        if self.tensors.is_empty() {
            ensure!(!self.targets.is_empty(), InvalidInput, "the adapter has no targets");
            for target in &self.targets {
                let is_met = used.iter().any(|name| ends_in(name, &format!("{target}.{DOWN}")));
                ensure!(is_met, NotFound, "no linear layer's path ends in the adapter's target `{target}`");
            }
            for part in &self.whole_parts {
                let is_met = used.iter().any(|name| lies_in(name, part));
                ensure!(is_met, NotFound, "no part's path ends in the adapter's whole part `{part}`");
            }
        }
        Ok(model)
    }

    /// Whether the tensor at `path` is trained and kept with the adapter.
    fn owns(&self, path: &str) -> bool {
        self.tensors.contains_key(path) || self.whole_parts.iter().any(|part| lies_in(path, part))
    }

    fn chooses(&self, layer: &LayerPath) -> bool {
        if !self.tensors.is_empty() {
            return self.tensors.contains_key(layer.join(DOWN).as_str());
        }
        self.targets.iter().any(|target| ends_in(layer.as_str(), target))
            && !self.owns(layer.join(DOWN).as_str())
    }
}

fn ends_in(path: &str, name: &str) -> bool {
    path.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Whether the tensor at `path` is below a path that ends in `part`.
fn lies_in(path: &str, part: &str) -> bool {
    path.match_indices('.').any(|(end, _)| ends_in(&path[..end], part))
}

/// An adapter while a model is built with it.
pub(crate) struct Adapting {
    lora: Lora,
    merges: bool,
    /// The names of the adapter's tensors that found their place.
    used: Mutex<BTreeSet<String>>,
}

impl Adapting {
    /// The adapter's own copy of a tensor of the model.
    pub fn replacement(&self, path: &LayerPath) -> Option<Tensor> {
        if self.lora.owns(path.as_str()) {
            self.used().insert(path.to_string());
        }
        self.lora.tensors.get(path.as_str()).cloned()
    }

    /// Whether the tensor is in a part that is trained in full, and so can't be quantized.
    pub fn trains(&self, path: &LayerPath) -> bool {
        !self.merges && self.lora.owns(path.as_str())
    }

    pub fn freezes(&self, path: &LayerPath) -> bool {
        !self.merges && !self.lora.owns(path.as_str())
    }

    /// The weight and the adapter that the linear layer at `layer` should hold. `stored` may be only a
    /// `shard` of its `[outputs, inputs]`.
    pub fn adapt(
        &self,
        stored: Weight,
        [outputs, inputs]: [usize; 2],
        shard: Option<Shard>,
        layer: &LayerPath,
    ) -> Result<(Weight, Option<Adapter>)> {
        if !self.lora.chooses(layer) {
            return Ok((stored, None));
        }
        let (weight, rank) = (stored.to_tensor(), self.lora.rank);
        // Half types would round small updates away.
        let dtype = wide_dtype(weight.dtype());
        // Each factor has one of the weight's axes, and is cut where that is.
        let factor = |name, shape, init, axis| -> Result<_> {
            let whole = Weight::from(self.factor(&layer.join(name), shape, init)?);
            let shard = shard.filter(|shard| shard.axis == axis);
            let part = shard.map_or(Ok(whole.clone()), |shard| shard.cut(&whole))?;
            Ok(part.to_tensor().cast(dtype).to_device(weight.device()))
        };
        let down = factor(DOWN, [rank, inputs], Init::for_fan_in(inputs), 1)?;
        let up = factor(UP, [outputs, rank], Init::ZEROS, 0)?;
        let scale = self.lora.alpha / rank as f64;
        // Quantizing the sum again would round most of the adapter away.
        if self.merges && stored.as_dense().is_some() {
            let merged = (widened(&weight) + up.matmul(&down) * scale).cast(weight.dtype());
            return Ok((mark_as_weight(&merged).into(), None));
        }
        Ok((stored, Some(Adapter { site: Site(layer.clone()), down, up, scale })))
    }

    fn factor(&self, path: &LayerPath, shape: [usize; 2], init: Init) -> Result<Tensor> {
        self.used().insert(path.to_string());
        let Some(tensor) = self.lora.tensors.get(path.as_str()) else {
            ensure!(self.lora.tensors.is_empty(), NotFound, "the adapter's `{path}` is missing");
            return Ok(init.sample(&key_for(self.lora.seed, path), shape));
        };
        let found = tensor.shape()?;
        ensure!(
            found == shape,
            Shape,
            "the adapter's `{path}` has shape {found:?}, but the layer needs {shape:?}"
        );
        Ok(tensor.frozen(false))
    }

    fn used(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One linear layer's share of a [`Lora`].
#[derive(Tree, Clone, Debug)]
pub(crate) struct Adapter {
    #[tree(static)]
    site: Site,
    #[tree(rename = "lora_A.weight")]
    pub down: Tensor,
    #[tree(rename = "lora_B.weight")]
    pub up: Tensor,
    #[tree(static)]
    scale: f64,
}

impl Adapter {
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        (x.matmul(&self.down.t()) * self.scale).matmul(&self.up.t())
    }
}

/// Comes before an adapter's tensors in a walk, with the layer's path in its weights. The model's fields may
/// be named otherwise.
#[derive(Clone, Debug, PartialEq)]
struct Site(LayerPath);
