//! One way in and out for every format that holds tensors.

use std::collections::BTreeMap;
use std::path::Path;

use tallow_core::{Error, ErrorKind, Result, Tensor, Tree, Weight};

use crate::content::Content;
use crate::elements::by_name;
use crate::{AtomicFile, FileBytes, FileFormat, Gguf, GgufValue, detect, gguf, npy, safetensors};

/// The content of a file of any [`FileFormat`]. Where the format allows, its tensors share the file's bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WeightFile {
    /// The format that it was read from.
    pub format: FileFormat,
    /// GGUF's values, the strings of safetensors, or the numbers and strings in a PyTorch checkpoint.
    pub metadata: BTreeMap<String, GgufValue>,
    /// The tensors by name, with nested names joined by dots. One with no name takes the file's stem.
    pub tensors: BTreeMap<String, Weight>,
}

/// Maps the file at `path`, whose content tells its format. The parts of a split GGUF file are all read.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use tallow_core::*;
/// # use tallow_io as io;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("arrays.npz");
/// io::save(&path, &BTreeMap::from([("w".to_string(), Tensor::arange(3))]))?;
/// let file = io::load(&path)?;
/// assert_eq!(file.format, io::FileFormat::Npz);
/// assert_eq!(file.tensors["w"].to_tensor().to_vec::<i64>()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<WeightFile> {
    WeightFile::read_with(&FileBytes::open(&path)?, |file| gguf::content_at(path.as_ref(), file))
}

/// Saves a model, a map of tensors or any other tree in the format that the extension of `path` names.
///
/// Absent gradients are left out. [`WeightFile::save`] says what becomes of the types that a format lacks.
pub fn save(path: impl AsRef<Path>, tensors: &(impl Tree + ?Sized)) -> Result<()> {
    let (path, mut named) = (path.as_ref(), Weight::named_in(tensors));
    named.retain(|(_, weight)| !weight.as_dense().is_some_and(Tensor::is_absent));
    let tensors = by_name(named).map_err(|error| error.context(path.display()))?;
    WeightFile { format: FileFormat::for_saving(path)?, metadata: BTreeMap::new(), tensors }.save(path)
}

impl WeightFile {
    /// Like [`load`], for a file that may be in memory and isn't split.
    pub fn read(file: &FileBytes) -> Result<Self> {
        Self::read_with(file, gguf::content_of)
    }

    /// `read_gguf` knows where the other parts of a split file are.
    pub(crate) fn read_with(
        file: &FileBytes,
        read_gguf: impl FnOnce(&FileBytes) -> Result<Content>,
    ) -> Result<Self> {
        let (format, content) = detect::content(file, read_gguf)?;
        let Gguf { metadata, tensors } = content.loaded(file)?;
        Ok(Self { format, metadata, tensors })
    }

    /// Writes the format that the extension of `path` names, a tensor at a time. The file is replaced in one
    /// step, so it may be the one that was read.
    ///
    /// Outside GGUF, quantized tensors become `f32`. Safetensors holds metadata as strings, with JSON for
    /// other values, and NumPy's formats hold none. A `.npy` file takes exactly one tensor.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let (path, format) = (path.as_ref(), FileFormat::for_saving(&path)?);
        if format == FileFormat::Gguf {
            return Gguf::new(self.metadata, self.tensors).save(path);
        }
        let mut tensors: BTreeMap<_, _> =
            self.tensors.into_iter().map(|(name, weight)| (name, weight.to_tensor())).collect();
        let mut file = AtomicFile::create(path)?;
        let written = match (format, tensors.len()) {
            (FileFormat::Npy, 1) if let Some((_, only)) = tensors.pop_first() => {
                npy::write_array(only, &mut file)
            }
            (FileFormat::Npy, count) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("a .npy file holds one tensor, not {count}; use .npz"),
            )),
            (FileFormat::Npz, _) => npy::write_archive(tensors, &mut file),
            _ => {
                let mut strings: BTreeMap<_, _> =
                    self.metadata.into_iter().map(|(key, value)| (key, as_text(value))).collect();
                if self.format == FileFormat::PyTorch {
                    // transformers looks for this mark.
                    strings.entry("format".into()).or_insert("pt".into());
                }
                safetensors::write(tensors, &strings, &mut file)
            }
        };
        written.map_err(|error| error.context(path.display()))?;
        file.commit()
    }
}

fn as_text(value: GgufValue) -> String {
    if let GgufValue::String(text) = value { text } else { serde_json::to_string(&value).unwrap_or_default() }
}
