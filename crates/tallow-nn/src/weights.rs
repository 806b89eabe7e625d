//! A prefix-scoped view of named tensors, from which layers take their parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tallow_core::internal::mark_as_weight;
use tallow_core::{DType, Device, Error, ErrorKind, IntoShape, LayerPath, Result, Tensor};

/// How many similar names an error suggests.
const SUGGESTIONS: usize = 3;

/// Named tensors, seen from one place in a model.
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
    tensors: Arc<BTreeMap<String, Tensor>>,
    path: LayerPath,
    dtype: Option<DType>,
    device: Device,
}

impl Weights {
    /// A view of all these tensors, by their dotted names.
    pub fn new(tensors: impl IntoIterator<Item = (String, Tensor)>) -> Weights {
        let tensors = Arc::new(tensors.into_iter().collect());
        Weights { tensors, path: LayerPath::default(), dtype: None, device: Device::Cpu }
    }

    /// The view from a part of the model: names are now looked up after `name` and a dot.
    #[must_use]
    pub fn at(&self, name: impl fmt::Display) -> Weights {
        Weights { path: self.path.join(name), ..self.clone() }
    }

    /// Converts float tensors to `dtype` as they are handed out.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Weights {
        Weights { dtype: Some(dtype), ..self }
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

    /// Whether there is a tensor called `name` here.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(self.path.join(name).as_str())
    }

    /// The tensor called `name`, which must have the given shape.
    pub fn get(&self, name: &str, shape: impl IntoShape) -> Result<Tensor> {
        let (path, expected) = (self.path.join(name), Tensor::zeros(shape, DType::F32).shape()?);
        let tensor = self.tensors.get(path.as_str()).ok_or_else(|| self.missing(path.as_str()))?;
        let found = tensor.shape().map_err(|error| error.context(&path))?;
        if found != expected {
            let message =
                format!("the tensor `{path}` has shape {found:?}, but the model needs {expected:?}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let dtype = self.dtype.filter(|_| tensor.dtype().is_float()).unwrap_or(tensor.dtype());
        Ok(mark_as_weight(&tensor.cast(dtype).to_device(self.device)))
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
