//! GGUF, the format of llama.cpp.

mod read;
mod split;
mod value;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use tallow_core::{DType, Result, Weight};

use crate::content::Content;
use crate::{FileBytes, ModelFiles};
pub(crate) use split::is_later_part;
pub use value::{GgufArray, GgufValue};

pub(crate) const MAGIC: &[u8] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: usize = 32;

/// GGML's ids for the types that aren't made of blocks.
pub(crate) const DTYPES: &[(u32, DType)] = &[
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];

/// The content of a GGUF file. Its tensors share the file's bytes.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_io::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.gguf");
/// let weight = QTensor::quantize(&Tensor::ones([2, 32], DType::F32), QType::Q8_0)?;
/// Gguf::new([("general.name".into(), "ones".into())].into(), [("w".into(), weight.into())].into()).save(&path)?;
///
/// let file = Gguf::open(&path)?;
/// assert_eq!(file.metadata["general.name"].as_str(), Some("ones"));
/// assert_eq!(file.tensors["w"].shape()?, [2, 32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gguf {
    /// The values by key. A split file's are those of its first part, without the `split.` keys.
    pub metadata: BTreeMap<String, GgufValue>,
    /// The tensors by name. Shapes have the outermost axis first, which is the reverse of GGML's order.
    pub tensors: BTreeMap<String, Weight>,
}

impl Gguf {
    /// Content to [`save`](Self::save).
    pub fn new(metadata: BTreeMap<String, GgufValue>, tensors: BTreeMap<String, Weight>) -> Self {
        Self { metadata, tensors }
    }

    /// Maps the file at `path`. If it is any part of a split file, the other parts are read from beside it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = FileBytes::open(&path)?;
        content_at(path.as_ref(), &file)?.loaded(&file)
    }

    /// Reads a file that may be in memory, and isn't split.
    pub fn read(file: &FileBytes) -> Result<Self> {
        content_of(file)?.loaded(file)
    }

    /// Reads a model's file `name`, with its other parts if it is split.
    pub fn read_from(files: &ModelFiles, name: &str) -> Result<Self> {
        let file = files.get(name)?;
        content_in(files, name, &file)?.loaded(&file)
    }

    /// Writes version 3 as one file, which is replaced in one step and so may be the one that was read.
    ///
    /// Each tensor is computed, written and dropped in turn, so pending ones that nothing else holds are
    /// never all in memory. Booleans and unsigned integers become the next wider signed type.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        write::write(self, path.as_ref())
    }
}

/// Reads `file`, which is at `path`, with any other parts that lie beside it.
pub(crate) fn content_at(path: &Path, file: &FileBytes) -> Result<Content> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    split::read_parts(file, &name, |part| FileBytes::open(path.with_file_name(part)))
}

/// Reads `file`, which a model calls `name`, with any other parts among the model's files.
pub(crate) fn content_in(files: &ModelFiles, name: &str, file: &FileBytes) -> Result<Content> {
    split::read_parts(file, name, |part| files.get(part))
}

/// Reads a file that has no place, and so can't have other parts.
pub(crate) fn content_of(file: &FileBytes) -> Result<Content> {
    split::read_parts(file, "", |_| Ok(file.clone()))
}
