//! Safetensors files, single or sharded, as named tensors.

use std::collections::{BTreeMap, BTreeSet};

use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Deserialize;
use tallow_core::{DType, Error, ErrorKind, Result, Tensor};

use crate::FileBytes;

/// The size of the number that starts a file and gives its header's length.
const PREFIX: usize = size_of::<u64>();

/// The tensors of a safetensors file by name. They share the file's bytes.
pub fn read_safetensors(file: &FileBytes) -> Result<BTreeMap<String, Tensor>> {
    file.refuse_stand_in()?;
    let (header_len, header) =
        SafeTensors::read_metadata(file).map_err(|cause| file.damaged(explain(&cause)))?;
    let data = PREFIX + header_len;
    let read = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let (start, end) = info.data_offsets;
        let tensor = dtype(info.dtype)
            .and_then(|dtype| file.tensor(data + start..data + end, dtype, &info.shape))
            .map_err(|error| error.context(format_args!("{}: tensor `{name}`", file.name())))?;
        Ok((name, tensor))
    };
    header.tensors().into_iter().map(read).collect()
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

fn dtype(stored: Dtype) -> Result<DType> {
    Ok(match stored {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::U16 => DType::U16,
        Dtype::U32 => DType::U32,
        Dtype::U64 => DType::U64,
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        other => return Err(Error::new(ErrorKind::Unsupported, format!("dtype {other} isn't supported"))),
    })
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
