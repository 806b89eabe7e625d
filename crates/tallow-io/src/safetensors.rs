//! Safetensors files as named tensors.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Serialize;
use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Tree, eval};

use crate::content::{Content, Found, Unreadable, all_loaded};
use crate::elements::{by_name, write_elements};
use crate::parse::{HEADER_LIMIT, damaged, in_tensor, over_header_limit, past_the_end, unsupported};
use crate::{AtomicFile, FileBytes};

/// The size of the number that starts a file and gives its header's length.
const PREFIX: usize = size_of::<u64>();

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
    all_loaded(find_tensors(file, header_len, &header)?, file)
}

pub(crate) fn read_content(file: &FileBytes) -> Result<Content> {
    let (header_len, header) = read_header(file)?;
    let metadata = strings(&header).map(|(key, text)| (key, text.into())).collect();
    Ok(Content { metadata, ..Content::dense(find_tensors(file, header_len, &header)?) })
}

fn find_tensors(file: &FileBytes, header_len: usize, header: &Metadata) -> Result<BTreeMap<String, Found>> {
    let data = PREFIX + header_len;
    let read = |(name, info): (String, &TensorInfo)| {
        let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == info.dtype) else {
            let (type_name, shape) = (info.dtype.to_string(), info.shape.clone());
            return Ok((name, Err(Unreadable { described: format!("dtype {type_name}"), type_name, shape })));
        };
        let (start, end) = info.data_offsets;
        let tensor = file.part(data + start..data + end).tensor(dtype, &info.shape);
        let tensor = tensor.map_err(|error| in_tensor(&name)(error).context(file.name()))?;
        Ok((name, Ok(tensor)))
    };
    header.tensors().into_iter().map(read).collect()
}

/// The strings that a safetensors file keeps beside its tensors.
pub fn read_safetensors_metadata(file: &FileBytes) -> Result<BTreeMap<String, String>> {
    Ok(strings(&read_header(file)?.1).collect())
}

fn strings(header: &Metadata) -> impl Iterator<Item = (String, String)> {
    header.metadata().clone().into_iter().flatten()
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

/// Like [`save_safetensors`], with strings that [`load`](crate::load) gives back as the metadata.
pub fn save_safetensors_with_metadata(
    path: impl AsRef<Path>,
    tensors: &(impl Tree + ?Sized),
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let path = path.as_ref();
    let in_file = |error: Error| error.context(path.display());
    let present = tensors.named_tensors().into_iter().filter(|(_, tensor)| !tensor.is_absent());
    let named = by_name(present.map(|(name, tensor)| (name, tensor.clone()))).map_err(in_file)?;
    named.iter().try_for_each(|(name, tensor)| tensor.check().map_err(in_tensor(name))).map_err(in_file)?;
    // The caller keeps the tensors, so computing them together costs no memory, and lets them share work.
    eval(tensors).map_err(in_file)?;
    let mut file = AtomicFile::create(path)?;
    write(named, metadata, &mut file).map_err(in_file)?;
    file.commit()
}

/// Computes, writes and drops one tensor at a time.
pub(crate) fn write(
    tensors: BTreeMap<String, Tensor>,
    metadata: &BTreeMap<String, String>,
    out: &mut impl Write,
) -> Result<()> {
    let entry = |(name, tensor): (String, Tensor)| {
        if name == "__metadata__" {
            return Err(in_tensor(&name)(Error::new(ErrorKind::InvalidInput, "the name is already taken")));
        }
        let (shape, dtype) = (tensor.shape().map_err(in_tensor(&name))?, stored_dtype(tensor.dtype())?);
        Ok(Entry { name, tensor, dtype, shape })
    };
    let mut entries = tensors.into_iter().map(entry).collect::<Result<Vec<_>>>()?;
    // The widest dtype goes first, which keeps each tensor aligned for mapping.
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.dtype));
    let header = header(&entries, metadata)?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    entries
        .into_iter()
        .try_for_each(|entry| write_elements(&entry.tensor, out).map_err(in_tensor(&entry.name)))
}

/// A tensor on its way into a file.
struct Entry {
    name: String,
    tensor: Tensor,
    dtype: Dtype,
    shape: Vec<usize>,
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
        return Err(over_header_limit());
    }
    Ok(bytes)
}

/// Whether the file starts with a length that a header could have, or with any length and then JSON.
pub(crate) fn is_safetensors(file: &[u8]) -> bool {
    file.split_first_chunk::<PREFIX>().is_some_and(|(length, rest)| {
        let is_text = length.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        (1..=HEADER_LIMIT as u64).contains(&u64::from_le_bytes(*length))
            || (rest.starts_with(b"{") && !is_text)
    })
}

fn read_header(file: &FileBytes) -> Result<(usize, Metadata)> {
    file.refuse_stand_in()?;
    SafeTensors::read_metadata(file).map_err(|cause| explain(&cause, file).context(file.name()))
}

fn stored_dtype(dtype: DType) -> Result<Dtype> {
    DTYPES
        .iter()
        .find(|pair| pair.1 == dtype)
        .map(|pair| pair.0)
        .ok_or_else(|| unsupported(format_args!("dtype {dtype}")))
}

fn explain(cause: &SafeTensorError, file: &[u8]) -> Error {
    use SafeTensorError::*;
    let promised = file.first_chunk().map_or(0, |&length| u64::from_le_bytes(length));
    match cause {
        HeaderTooLarge if !is_safetensors(file) => damaged("not a safetensors file"),
        HeaderTooLarge if promised <= file.len() as u64 => over_header_limit(),
        HeaderTooLarge | HeaderTooSmall | InvalidHeaderLength => past_the_end(),
        MetadataIncompleteBuffer => {
            damaged("the file isn't the size that its header promises; was it cut off?")
        }
        other => damaged(format!("damaged safetensors header: {other:.300}").replace(char::is_control, " ")),
    }
}
