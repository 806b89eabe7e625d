//! Writing a GGUF file.

use std::io::{self, Read};
use std::path::Path;

use tallow_core::{DType, Error, Result, Tensor, Weight};

use super::value::Field;
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, DTYPES, Gguf, MAGIC, split};
use crate::AtomicFile;
use crate::elements::{byte_count, write_elements};
use crate::parse::{HEADER_LIMIT, in_tensor, over_header_limit, unsupported};

const VERSION: u32 = 3;
/// Enough for a huge page.
const LARGEST_ALIGNMENT: u64 = 1 << 21;

pub(super) fn write(content: Gguf, path: &Path) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    write_to(content, &mut file).map_err(|error| error.context(path.display()))?;
    file.commit()
}

fn write_to(Gguf { mut metadata, tensors }: Gguf, file: &mut AtomicFile) -> Result<()> {
    metadata.retain(|key, _| !split::KEYS.contains(&key.as_str()));
    // llama.cpp takes only a power of two, and only as a `u32`.
    let wanted = metadata.remove(ALIGNMENT_KEY).and_then(|value| value.as_u64());
    let wanted = wanted.filter(|&wanted| wanted.is_power_of_two() && wanted <= LARGEST_ALIGNMENT);
    metadata.extend(wanted.map(|wanted| (ALIGNMENT_KEY.to_owned(), (wanted as u32).into())));
    let alignment = wanted.map_or(DEFAULT_ALIGNMENT, |wanted| wanted as usize);

    let mut header = MAGIC.to_vec();
    VERSION.write(&mut header);
    (tensors.len() as u64).write(&mut header);
    (metadata.len() as u64).write(&mut header);
    for (key, value) in metadata {
        key.write(&mut header);
        value.write(&mut header);
    }
    let (mut contents, mut offset) = (Vec::new(), 0u64);
    for (name, weight) in tensors {
        let shape = weight.shape().map_err(in_tensor(&name))?;
        let (type_id, stored) = stored(&weight).map_err(in_tensor(&name))?;
        name.write(&mut header);
        (shape.len() as u32).write(&mut header);
        shape.iter().rev().for_each(|&size| (size as u64).write(&mut header));
        type_id.write(&mut header);
        offset.write(&mut header);
        offset = offset.saturating_add(byte_count(&stored)?.next_multiple_of(alignment) as u64);
        contents.push((name, stored));
    }
    if header.len() > HEADER_LIMIT {
        return Err(over_header_limit());
    }

    let padding = |length: usize| io::repeat(0).take((length.next_multiple_of(alignment) - length) as u64);
    io::copy(&mut header.as_slice().chain(padding(header.len())), file)?;
    contents.into_iter().try_for_each(|(name, stored)| {
        write_elements(&stored, file).map_err(in_tensor(&name))?;
        io::copy(&mut padding(byte_count(&stored)?), file).map(drop).map_err(Error::from)
    })
}

/// GGML's id for a weight's type, and the tensor whose bytes go in the file.
fn stored(weight: &Weight) -> Result<(u32, Tensor)> {
    if let Some(quantized) = weight.as_quantized() {
        return Ok((quantized.qtype().ggml_id(), quantized.blocks().clone()));
    }
    let tensor = weight.to_tensor();
    let dtype = match tensor.dtype() {
        DType::Bool => DType::I8,
        DType::U8 => DType::I16,
        DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        dtype => dtype,
    };
    match DTYPES.iter().find(|pair| pair.1 == dtype) {
        Some(&(type_id, _)) => Ok((type_id, tensor.cast(dtype))),
        None => Err(unsupported(format_args!("dtype {dtype} in GGUF"))),
    }
}
