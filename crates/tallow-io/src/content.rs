//! What a weight file holds, tensors of types that Tallow lacks included.

use std::collections::BTreeMap;

use tallow_core::{Error, Result, Tensor, Weight};

use crate::parse::{in_tensor, unsupported};
use crate::{FileBytes, Gguf, GgufValue};

/// A tensor in a file, or what is known of one that can't be loaded.
pub(crate) type Found<T = Tensor> = Result<T, Unreadable>;

pub(crate) struct Unreadable {
    /// The file's own name for the type.
    pub type_name: String,
    pub shape: Vec<usize>,
    /// The type as a refusal speaks of it.
    pub described: String,
}

#[doc(hidden)]
impl From<Unreadable> for Error {
    fn from(tensor: Unreadable) -> Error {
        unsupported(tensor.described)
    }
}

#[derive(Default)]
pub(crate) struct Content {
    pub metadata: BTreeMap<String, GgufValue>,
    pub tensors: BTreeMap<String, Found<Weight>>,
}

impl Content {
    pub fn dense(tensors: impl IntoIterator<Item = (String, Found)>) -> Self {
        let tensors = tensors.into_iter().map(|(name, found)| (name, found.map(Weight::from)));
        Self { tensors: tensors.collect(), ..Self::default() }
    }

    /// Refuses `file` unless all its tensors can be loaded.
    pub fn loaded(self, file: &FileBytes) -> Result<Gguf> {
        Ok(Gguf::new(self.metadata, all_loaded(self.tensors, file)?))
    }
}

pub(crate) fn all_loaded<T>(
    tensors: BTreeMap<String, Found<T>>,
    file: &FileBytes,
) -> Result<BTreeMap<String, T>> {
    let load = |(name, found): (String, Found<T>)| match found {
        Ok(tensor) => Ok((name, tensor)),
        Err(unreadable) => Err(in_tensor(&name)(unreadable.into()).context(file.name())),
    };
    tensors.into_iter().map(load).collect()
}
