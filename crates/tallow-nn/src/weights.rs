//! A prefix-scoped view of named tensors, from which layers take their parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tallow_core::internal::mark_as_weight;
use tallow_core::{
    DType, Device, Error, ErrorKind, Group, IntoShape, Key, LayerPath, QTensor, QType, Result, Tensor, Tree,
    Weight,
};

use crate::lora::Adapting;
use crate::{Init, Shard, Split};

/// How many similar names an error suggests.
const SUGGESTIONS: usize = 3;

/// Chooses a fresh tensor's initialiser from its path and shape.
type InitRule = Arc<dyn Fn(&str, &[usize]) -> Option<Init> + Send + Sync>;

/// What becomes of the matrices of linear layers and embeddings.
#[derive(Clone, Copy)]
enum Matrices {
    AsStored,
    Dense(DType),
    Quantized(QType),
}

/// Named tensors, stored or freshly initialised, seen from one place in a model.
///
/// It is cheap to clone and to narrow with [`at`](Weights::at). Tensors from a mapped file aren't read
/// until a computation needs them.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let weights = Weights::new([
///     ("head.weight".to_string(), Tensor::ones([2, 3], DType::F32)),
///     ("head.bias".to_string(), Tensor::zeros([2], DType::F32)),
/// ]);
/// let head = Linear::new(3, 2, &weights.at("head"))?;
/// assert_eq!(head.forward(&Tensor::new([1.0f32, 2.0, 3.0])).to_vec::<f32>()?, [6.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Weights {
    tensors: Arc<BTreeMap<String, Weight>>,
    path: LayerPath,
    dtype: Option<DType>,
    matrices: Matrices,
    device: Device,
    group: Group,
    pub(crate) shard: Option<Shard>,
    /// The parts of the model that are initialised and not read, each with its seed.
    fresh: Vec<(LayerPath, u64)>,
    /// The first rule that answers overrides a layer's own initialiser.
    init_rules: Vec<InitRule>,
    pub(crate) adapting: Option<Arc<Adapting>>,
}

impl Weights {
    /// A view of all these tensors, by their dotted names.
    pub fn new(tensors: impl IntoIterator<Item = (String, impl Into<Weight>)>) -> Weights {
        Weights {
            tensors: Arc::new(tensors.into_iter().map(|(name, tensor)| (name, tensor.into())).collect()),
            path: LayerPath::default(),
            dtype: None,
            matrices: Matrices::AsStored,
            device: Device::Cpu,
            group: Group::alone(),
            shard: None,
            fresh: Vec::new(),
            init_rules: Vec::new(),
            adapting: None,
        }
    }

    /// The tensors of a weight file in any format. A checkpoint has its model [`at`](Weights::at) `model`.
    #[cfg(feature = "io")]
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<Weights> {
        tallow_io::load(path).map(|file| Weights::new(file.tensors))
    }

    /// A view of a model's own tensors, from which another can be built without copying them.
    pub fn from_tree(tree: &impl Tree) -> Weights {
        Weights::new(Weight::named_in(tree))
    }

    /// Weights that every layer initialises as PyTorch does.
    ///
    /// A tensor's values depend on the seed and its path, and not on what else the model holds.
    pub fn random(seed: u64) -> Weights {
        Weights::new(BTreeMap::<_, Weight>::new()).with_fresh("", seed)
    }

    /// Initialises the part called `name` as [`random`](Weights::random) does, whatever is stored for it.
    /// This puts a new head on a pretrained model.
    #[must_use]
    pub fn with_fresh(mut self, name: impl fmt::Display, seed: u64) -> Weights {
        self.fresh.insert(0, (self.path.join(name), seed));
        self
    }

    /// Lets `rule` choose the initialiser of each fresh tensor from its path and shape. Where it gives
    /// `None`, the choice stays as it was.
    ///
    /// ```
    /// # use tallow_nn::*;
    /// let small = Init::Normal { mean: 0.0, std: 0.02 };
    /// let weights = Weights::random(0).with_init(move |_, shape| (shape.len() > 1).then_some(small));
    /// ```
    #[must_use]
    pub fn with_init(
        mut self,
        rule: impl Fn(&str, &[usize]) -> Option<Init> + Send + Sync + 'static,
    ) -> Weights {
        self.init_rules.insert(0, Arc::new(rule));
        self
    }

    /// Gives fresh matrices `init`, unless a rule chooses another.
    pub(crate) fn with_default_for_matrices(mut self, init: Init) -> Weights {
        self.init_rules.push(Arc::new(move |_, shape| (shape.len() > 1).then_some(init)));
        self
    }

    /// The view from a part of the model: names are now looked up after `name` and a dot.
    #[must_use]
    pub fn at(&self, name: impl fmt::Display) -> Weights {
        Weights { path: self.path.join(name), ..self.clone() }
    }

    /// Converts float tensors to `dtype` as they are handed out. Quantized matrices stay as they are.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Weights {
        Weights { dtype: Some(dtype), ..self }
    }

    /// Quantizes the matrices of [`Linear`](crate::Linear) and [`Embedding`](crate::Embedding) layers as they are
    /// handed out. One whose rows aren't whole blocks becomes `Q8_0`, or stays as it is if they aren't those either.
    ///
    /// ```
    /// # use tallow_core::*;
    /// # use tallow_nn::*;
    /// let trained = Linear::new(256, 8, &Weights::random(0))?;
    /// let small = Linear::new(256, 8, &Weights::from_tree(&trained).quantized(QType::Q4_K))?;
    /// assert_eq!(small.weight().as_quantized().map(QTensor::qtype), Some(QType::Q4_K));
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn quantized(self, qtype: QType) -> Weights {
        Weights { matrices: Matrices::Quantized(qtype), ..self }
    }

    /// The opposite of [`quantized`](Weights::quantized): hands out those matrices as `dtype`, whatever they were.
    #[must_use]
    pub fn dequantized(self, dtype: DType) -> Weights {
        Weights { matrices: Matrices::Dense(dtype), ..self }
    }

    /// A view that hands out only this slice of each tensor. Shapes are still given whole.
    ///
    /// The rest of a mapped file is never read, and the slice is cut before it is converted.
    ///
    /// ```
    /// # use tallow_core::*;
    /// # use tallow_nn::*;
    /// let weights = Weights::new([("table".to_string(), Tensor::arange(10).reshape([2, 5]))]);
    /// let part = weights.shard(Shard::even(1, 1, 2)).get("table", [2, 5])?;
    /// assert_eq!(part.to_vec::<i64>()?, [3, 4, 8, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn shard(&self, shard: Shard) -> Weights {
        Weights { shard: Some(shard), ..self.clone() }
    }

    /// Has the models that can be sharded, the decoder and the conformer, spread their layers over `group`.
    #[must_use]
    pub fn with_group(self, group: &Group) -> Weights {
        Weights { group: group.clone(), ..self }
    }

    /// The ranks that a model built from these weights should spread over. By default, this process alone.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Like [`shard`](Weights::shard) for this rank's places of `split`, which are all of them in a group of one.
    #[must_use]
    pub fn split(&self, split: &Split, axis: usize) -> Weights {
        if split.own().len() == split.total() { self.clone() } else { self.shard(split.shard(axis)) }
    }

    /// Moves tensors to `device` as they are handed out.
    #[must_use]
    pub fn with_device(self, device: Device) -> Weights {
        Weights { device, ..self }
    }

    /// Where this view stands in the model.
    pub fn path(&self) -> LayerPath {
        self.path.clone()
    }

    /// Whether there is a stored tensor called `name` here.
    pub fn contains(&self, name: &str) -> bool {
        let path = self.path.join(name);
        self.seed_for(&path).is_none() && self.tensors.contains_key(path.as_str())
    }

    /// The stored tensor called `name`, which must have the given shape. A quantized one is decoded.
    pub fn get(&self, name: &str, shape: impl IntoShape) -> Result<Tensor> {
        self.dense(name, shape, None)
    }

    /// Like [`get`](Weights::get), but where the weights are fresh the tensor comes from `init`.
    pub fn get_or_init(&self, name: &str, shape: impl IntoShape, init: Init) -> Result<Tensor> {
        self.dense(name, shape, Some(init))
    }

    /// Like [`get_or_init`](Weights::get_or_init), for a layer that can use a quantized matrix as it is.
    pub fn matrix(&self, name: &str, shape: [usize; 2], init: Init) -> Result<Weight> {
        let path = self.path.join(name);
        let matrix = self.find(&path, &shape, Some(init))?;
        let stored = matrix.as_quantized().map(QTensor::qtype);
        let matrix = match (self.qtype_for(&path, matrix.shape()?[1], stored), self.matrices) {
            (_, Matrices::Dense(dtype)) => matrix.to_tensor().cast(dtype).into(),
            (qtype, _) if qtype == stored => matrix,
            (None, _) => matrix.to_tensor().into(),
            (Some(qtype), _) => {
                QTensor::quantize(&matrix.to_tensor(), qtype).map_err(|error| error.context(&path))?.into()
            }
        };
        Ok(matrix.map_tensors(|stored| self.hand_out(stored, &path)))
    }

    /// Whether [`matrix`](Weights::matrix) would hand out the one called `name`, with rows of `width`, quantized.
    pub(crate) fn is_quantized(&self, name: &str, width: usize) -> bool {
        let path = self.path.join(name);
        let stored = self.tensors.get(path.as_str()).filter(|_| self.contains(name));
        self.qtype_for(&path, width, stored.and_then(Weight::as_quantized).map(QTensor::qtype)).is_some()
    }

    fn qtype_for(&self, path: &LayerPath, width: usize, stored: Option<QType>) -> Option<QType> {
        match self.matrices {
            _ if self.adapting.as_ref().is_some_and(|adapting| adapting.trains(path)) => None,
            Matrices::AsStored => stored,
            Matrices::Dense(_) => None,
            Matrices::Quantized(wanted) => [wanted, QType::Q8_0]
                .into_iter()
                .find(|qtype| width.is_multiple_of(qtype.block_len()))
                .or(stored),
        }
    }

    fn dense(&self, name: &str, shape: impl IntoShape, init: Option<Init>) -> Result<Tensor> {
        let path = self.path.join(name);
        let found = self.find(&path, &Tensor::zeros(shape, DType::F32).shape()?, init)?;
        Ok(self.hand_out(&found.to_tensor(), &path))
    }

    fn find(&self, path: &LayerPath, expected: &[usize], init: Option<Init>) -> Result<Weight> {
        let replacement = self.adapting.as_ref().and_then(|adapting| adapting.replacement(path));
        let weight = match (replacement, self.seed_for(path)) {
            (Some(tensor), _) => tensor.into(),
            (None, Some(seed)) => self.initialise(path, expected, init, seed)?.into(),
            (None, None) => {
                self.tensors.get(path.as_str()).ok_or_else(|| self.missing(path.as_str()))?.clone()
            }
        };
        let found = weight.shape().map_err(|error| error.context(path))?;
        if found != expected {
            let message =
                format!("the tensor `{path}` has shape {found:?}, but the model needs {expected:?}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        self.shard.map_or(Ok(weight.clone()), |shard| shard.cut(&weight)).map_err(|error| error.context(path))
    }

    fn hand_out(&self, tensor: &Tensor, path: &LayerPath) -> Tensor {
        let dtype = self.dtype.filter(|_| tensor.dtype().is_float()).unwrap_or(tensor.dtype());
        let is_frozen = self.adapting.as_ref().is_some_and(|adapting| adapting.freezes(path));
        mark_as_weight(&tensor.cast(dtype).to_device(self.device)).frozen(is_frozen)
    }

    fn seed_for(&self, path: &LayerPath) -> Option<u64> {
        self.fresh.iter().find(|(part, _)| is_within(path.as_str(), part.as_str())).map(|&(_, seed)| seed)
    }

    fn initialise(
        &self,
        path: &LayerPath,
        shape: &[usize],
        default: Option<Init>,
        seed: u64,
    ) -> Result<Tensor> {
        let Some(init) = self.init_rules.iter().find_map(|rule| rule(path.as_str(), shape)).or(default)
        else {
            let message = format!("the tensor `{path}` is fresh and has no initialiser; use `get_or_init`");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let tensor = init.sample(&key_for(seed, path), shape).contiguous();
        tensor.eval().map_err(|error| error.context(path))?;
        Ok(tensor)
    }

    fn missing(&self, wanted: &str) -> Error {
        // A checkpoint saved inside a larger model has the right names behind a prefix, however long.
        let distance = |name: &str| {
            let differs_by_prefix =
                name.ends_with(&format!(".{wanted}")) || wanted.ends_with(&format!(".{name}"));
            if differs_by_prefix { 0 } else { strsim::levenshtein(name, wanted) }
        };
        let mut nearest: Vec<_> = self.tensors.keys().map(|name| (distance(name), name)).collect();
        nearest.sort_unstable();
        let nearest: Vec<_> = nearest.iter().take(SUGGESTIONS).map(|(_, name)| format!("`{name}`")).collect();
        let hint = match nearest[..] {
            [] => "there are no tensors at all".to_string(),
            _ => format!("the nearest names are {}", nearest.join(", ")),
        };
        Error::new(ErrorKind::NotFound, format!("the tensor `{wanted}` is missing; {hint}"))
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} tensors, at `{}`)", self.tensors.len(), self.path)
    }
}

/// Whether `path` is `part` or lies below it.
fn is_within(path: &str, part: &str) -> bool {
    path.strip_prefix(part).is_some_and(|rest| part.is_empty() || rest.is_empty() || rest.starts_with('.'))
}

/// The FNV-1a hash of a seed and a path. Unlike the standard library's hash, it never changes.
pub(crate) fn key_for(seed: u64, path: &LayerPath) -> Key {
    let bytes = seed.to_le_bytes().into_iter().chain(path.as_str().bytes());
    Key::new(
        bytes
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
    )
}
