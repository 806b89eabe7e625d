//! Safetensors files, single or sharded, as named tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::{Deserialize, Serialize};
use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Tree, eval};

use crate::{AtomicFile, FileBytes};

/// The size of the number that starts a file and gives its header's length.
const PREFIX: usize = size_of::<u64>();
/// The longest header that readers accept.
const HEADER_LIMIT: usize = 100_000_000;

const DTYPES: &[(Dtype, DType)] = &[
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::C64, DType::C64),
];

/// Maps the safetensors file at `path`, and gives its tensors by name.
pub fn load_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    read_safetensors(&FileBytes::open(path)?)
}

/// The tensors of a safetensors file by name. They share the file's bytes.
pub fn read_safetensors(file: &FileBytes) -> Result<BTreeMap<String, Tensor>> {
    let (header_len, header) = read_header(file)?;
    let data = PREFIX + header_len;
    let read = |(name, info): (String, &TensorInfo)| {
        let (start, end) = info.data_offsets;
        let tensor = dtype(info.dtype)
            .and_then(|dtype| file.tensor(data + start..data + end, dtype, &info.shape))
            .map_err(|error| error.context(format_args!("{}: tensor `{name}`", file.name())))?;
        Ok((name, tensor))
    };
    header.tensors().into_iter().map(read).collect()
}

/// The strings that a safetensors file keeps beside its tensors.
pub fn read_safetensors_metadata(file: &FileBytes) -> Result<BTreeMap<String, String>> {
    Ok(read_header(file)?.1.metadata().clone().into_iter().flatten().collect())
}

/// Saves a model, a map of tensors or any other tree, each tensor under its name. Absent gradients are left out.
///
/// The file is replaced in one step, so it may be the one that the tensors were loaded from.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use tallow_core::*;
/// # use tallow_io::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// save_safetensors(&path, &BTreeMap::from([("w".to_string(), Tensor::arange(3))]))?;
/// assert_eq!(load_safetensors(&path)?["w"].to_vec::<i64>()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn save_safetensors(path: impl AsRef<Path>, tensors: &(impl Tree + ?Sized)) -> Result<()> {
    save_safetensors_with_metadata(path, tensors, &BTreeMap::new())
}

/// Like [`save_safetensors`], with strings that [`read_safetensors_metadata`] gives back.
pub fn save_safetensors_with_metadata(
    path: impl AsRef<Path>,
    tensors: &(impl Tree + ?Sized),
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let path = path.as_ref();
    let in_file = |error: Error| error.context(path.display());
    let entries = entries(tensors.named_tensors()).map_err(in_file)?;
    let header = header(&entries, metadata).map_err(in_file)?;
    eval(tensors).map_err(in_file)?;

    let mut file = AtomicFile::create(path)?;
    let mut write = |bytes: &[u8]| file.write_all(bytes).map_err(|cause| Error::io(path, cause));
    write(&(header.len() as u64).to_le_bytes())?;
    write(&header)?;
    entries.iter().try_for_each(|entry| write(&entry.tensor.to_bytes().map_err(in_file)?))?;
    file.commit()
}

/// A tensor on its way into a file.
struct Entry<'a> {
    name: String,
    tensor: &'a Tensor,
    dtype: Dtype,
    shape: Vec<usize>,
}

/// The tensors in the order of the file: widest dtype first, which keeps each one aligned for mapping.
fn entries(tensors: Vec<(String, &Tensor)>) -> Result<Vec<Entry<'_>>> {
    let mut taken = BTreeSet::from(["__metadata__".to_string()]);
    let mut entries = Vec::new();
    for (name, tensor) in tensors.into_iter().filter(|(_, tensor)| !tensor.is_absent()) {
        let named = |error: Error| error.context(format_args!("tensor `{name}`"));
        if !taken.insert(name.clone()) {
            return Err(named(Error::new(ErrorKind::InvalidInput, "the name is already taken")));
        }
        let (shape, dtype) = (tensor.shape().map_err(named)?, stored_dtype(tensor.dtype()).map_err(named)?);
        entries.push(Entry { name, tensor, dtype, shape });
    }
    entries.sort_by(|a, b| b.dtype.cmp(&a.dtype).then_with(|| a.name.cmp(&b.name)));
    Ok(entries)
}

fn header(entries: &[Entry], metadata: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    // The library's own metadata is a hash map, which would make equal saves differ.
    #[derive(Serialize)]
    struct Header<'a> {
        #[serde(rename = "__metadata__", skip_serializing_if = "BTreeMap::is_empty")]
        metadata: &'a BTreeMap<String, String>,
        #[serde(flatten)]
        tensors: Metadata,
    }

    let refused = |cause: String| Error::new(ErrorKind::InvalidInput, cause);
    let mut end = 0usize;
    let place = |Entry { name, tensor, dtype, shape }: &Entry| {
        let start = end;
        end = end.saturating_add(shape.iter().fold(tensor.dtype().size(), |size, &n| size.saturating_mul(n)));
        (name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, end) })
    };
    let tensors = Metadata::new(None, entries.iter().map(place).collect());
    let header = Header { metadata, tensors: tensors.map_err(|cause| refused(cause.to_string()))? };
    let mut bytes = serde_json::to_vec(&header).map_err(|cause| refused(cause.to_string()))?;
    bytes.resize(bytes.len().next_multiple_of(PREFIX), b' ');
    if bytes.len() > HEADER_LIMIT {
        return Err(refused("the names and metadata take over 100 MB, which no reader accepts".into()));
    }
    Ok(bytes)
}

/// The tensors that a `model.safetensors.index.json` lists, from the shards that `open` finds.
pub(crate) fn read_sharded(
    index: &FileBytes,
    open: impl Fn(&str) -> Result<FileBytes>,
) -> Result<BTreeMap<String, Tensor>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let Index { weight_map } = serde_json::from_str(index.text()?).map_err(|cause| index.damaged(cause))?;
    let mut shards = BTreeMap::new();
    for name in weight_map.values().collect::<BTreeSet<_>>() {
        let file = open(name).map_err(|error| error.context(index.name()))?;
        shards.insert(name, read_safetensors(&file)?);
    }
    let find = |(name, shard): (&String, &String)| match shards[shard].get(name) {
        Some(tensor) => Ok((name.clone(), tensor.clone())),
        None => Err(index.damaged(format!("tensor `{name}` isn't in {shard}, where the index puts it"))),
    };
    weight_map.iter().map(find).collect()
}

fn read_header(file: &FileBytes) -> Result<(usize, Metadata)> {
    file.refuse_stand_in()?;
    SafeTensors::read_metadata(file).map_err(|cause| file.damaged(explain(&cause)))
}

fn dtype(stored: Dtype) -> Result<DType> {
    DTYPES.iter().find(|pair| pair.0 == stored).map(|pair| pair.1).ok_or_else(|| unsupported(stored))
}

fn stored_dtype(dtype: DType) -> Result<Dtype> {
    DTYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0).ok_or_else(|| unsupported(dtype))
}

fn unsupported(dtype: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("dtype {dtype} isn't supported"))
}

fn explain(cause: &SafeTensorError) -> String {
    use SafeTensorError::*;
    match cause {
        HeaderTooSmall | InvalidHeaderLength => "the file ends inside its header; it was cut off".into(),
        MetadataIncompleteBuffer => {
            "the file isn't the size that its header promises; was it cut off?".into()
        }
        HeaderTooLarge => "not a safetensors file, or its header is over 100 MB".into(),
        other => format!("damaged safetensors header: {other}"),
    }
}
