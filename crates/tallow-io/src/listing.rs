//! A list of what a weight file holds, for files that can't be loaded too.

use std::collections::BTreeMap;
use std::path::Path;

use tallow_core::{Result, Weight};

use crate::content::{Content, Found, Unreadable};
use crate::{FileBytes, FileFormat, GgufValue, detect, gguf};

/// What [`inspect`] finds in a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The format that it was read from.
    pub format: FileFormat,
    /// As in a [`WeightFile`](crate::WeightFile).
    pub metadata: BTreeMap<String, GgufValue>,
    /// The tensors by name.
    pub tensors: BTreeMap<String, ListedTensor>,
}

/// One tensor of a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedTensor {
    /// The name of its dtype or quantized type: Tallow's if it has the type, and otherwise the file's.
    pub type_name: String,
    /// The sizes, outermost first.
    pub shape: Vec<usize>,
    /// Whether Tallow has the type. If not, [`load`](crate::load) refuses the file.
    pub is_supported: bool,
}

/// Lists the metadata and tensors of a weight file, even if some have types that Tallow can't load.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use tallow_core::*;
/// # use tallow_io as io;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("arrays.npz");
/// io::save(&path, &BTreeMap::from([("w".to_string(), Tensor::arange(3))]))?;
/// let listed = &io::inspect(&path)?.tensors["w"];
/// assert_eq!((listed.type_name.as_str(), &listed.shape[..]), ("i64", &[3][..]));
/// # Ok::<(), Error>(())
/// ```
pub fn inspect(path: impl AsRef<Path>) -> Result<Listing> {
    let (path, file) = (path.as_ref(), FileBytes::open(&path)?);
    let (format, Content { metadata, tensors }) =
        detect::content(&file, |file| gguf::content_at(path, file))?;
    let tensors = tensors.into_iter().map(|(name, found)| Ok((name, ListedTensor::of(found)?)));
    Ok(Listing { format, metadata, tensors: tensors.collect::<Result<_>>()? })
}

impl ListedTensor {
    fn of(found: Found<Weight>) -> Result<Self> {
        let weight = match found {
            Ok(weight) => weight,
            Err(Unreadable { type_name, shape, .. }) => {
                return Ok(Self { type_name, shape, is_supported: false });
            }
        };
        let name =
            weight.as_quantized().map_or_else(|| weight.to_tensor().dtype().name(), |q| q.qtype().name());
        Ok(Self { type_name: name.into(), shape: weight.shape()?, is_supported: true })
    }
}
