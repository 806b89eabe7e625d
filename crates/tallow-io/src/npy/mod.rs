//! NumPy's `.npy` and `.npz` formats.

mod deferring;
mod header;
mod rows;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use tallow_core::{DType, Result, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::archive::Archive;
use crate::content::Found;
use crate::elements::{byte_count, write_elements};
use crate::parse::{bytes_of, damaged, in_tensor};
use crate::{AtomicFile, FileBytes};
use deferring::Deferring;
use header::Header;
pub(crate) use header::MAGIC;
pub use rows::NpyWriter;

/// Maps the array in a `.npy` file of either order and either byte order.
pub fn load_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let file = FileBytes::open(path)?;
    file.refuse_stand_in()?;
    read_array(&file).and_then(|found| Ok(found?)).map_err(|error| error.context(file.name()))
}

pub(crate) fn read_array(file: &FileBytes) -> Result<Found> {
    let (Header { dtype, mut shape, is_big_endian, is_column_major }, start) = match Header::parse(file)? {
        Ok(parsed) => parsed,
        Err(unreadable) => return Ok(Err(unreadable)),
    };
    let Some(length) = bytes_of(&shape, dtype.size()).filter(|&length| length <= file.len() - start) else {
        return Err(damaged(format!("the file is too short for {dtype}{shape:?}; was it cut off?")));
    };
    if is_column_major {
        shape.reverse();
    }
    let stored = file.part(start..start + length).elements(dtype, &shape, is_big_endian)?;
    Ok(Ok(if is_column_major { stored.permute((0..shape.len()).rev().collect::<Vec<_>>()) } else { stored }))
}

/// The arrays of an archive. As in NumPy, they are the members that start as `.npy` files do.
pub(crate) fn read_archive(archive: Archive) -> Result<BTreeMap<String, Found>> {
    let mut arrays = BTreeMap::new();
    for (name, member) in archive.members()? {
        let stem = name.strip_suffix(".npy").filter(|_| !name.starts_with("__MACOSX/"));
        if stem.is_some() || member.starts_with(MAGIC) {
            let name = stem.unwrap_or(&name);
            arrays.insert(name.to_owned(), read_array(&member).map_err(in_tensor(name))?);
        }
    }
    Ok(arrays)
}

/// NumPy has no `bf16`, so that is written as `f32`.
pub(crate) fn write_array(tensor: Tensor, out: &mut impl Write) -> Result<()> {
    let tensor = if tensor.dtype() == DType::BF16 { tensor.cast(DType::F32) } else { tensor };
    out.write_all(&Header::new(tensor.dtype(), tensor.shape()?).to_bytes()?)?;
    write_elements(&tensor, out)
}

pub(crate) fn write_archive(tensors: BTreeMap<String, Tensor>, file: &mut AtomicFile) -> Result<()> {
    let failure = OnceCell::new();
    let mut archive = ZipWriter::new(Deferring::new(file, &failure));
    for (name, tensor) in tensors.into_iter().take_while(|_| failure.get().is_none()) {
        // Aligned members can be mapped. The margin of size is for the header, and for `bf16`, which doubles.
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .with_alignment(64)
            .large_file(byte_count(&tensor).map_err(in_tensor(&name))? >= 1 << 30);
        let started = archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from);
        started
            .map_err(Into::into)
            .and_then(|()| write_array(tensor, &mut archive))
            .map_err(in_tensor(&name))?;
    }
    archive.finish().map_err(io::Error::from)?;
    failure.into_inner().map_or(Ok(()), |cause| Err(cause.into()))
}
