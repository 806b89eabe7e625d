//! NumPy's `.npy` and `.npz` formats.

mod header;
mod rows;

use std::io::Write;
use std::path::Path;

use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Tree, eval};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::{AtomicFile, FileBytes};
use header::Header;
pub use rows::NpyWriter;

/// Maps the array in a `.npy` file of either order and either byte order.
pub fn load_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let file = FileBytes::open(path)?;
    file.refuse_stand_in()?;
    let (Header { dtype, mut shape, is_big_endian, is_column_major }, start) =
        Header::parse(&file).map_err(|cause| file.damaged(cause))?;
    let needed = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    let Some(needed) = needed.filter(|&needed| needed <= file.len() - start) else {
        return Err(file.damaged(format!("the file is too short for {dtype}{shape:?}; was it cut off?")));
    };
    if is_column_major {
        shape.reverse();
    }
    let stored = if is_big_endian {
        let mut bytes = file[start..start + needed].to_vec();
        let word = if dtype == DType::C64 { 4 } else { dtype.size() };
        bytes.chunks_mut(word).for_each(<[u8]>::reverse);
        Tensor::from_bytes(&bytes, dtype, &shape)
    } else {
        file.tensor(start..start + needed, dtype, &shape).unwrap_or_else(Tensor::from)
    };
    stored.check().map_err(|error| error.context(file.name()))?;
    Ok(if is_column_major { stored.permute((0..shape.len()).rev().collect::<Vec<_>>()) } else { stored })
}

/// Saves a tree's tensors under their names, as `numpy.load` reads them. The file is replaced in one step.
///
/// NumPy has no `bf16`, so that is saved as `f32`. Absent gradients are left out.
pub fn save_npz(path: impl AsRef<Path>, tensors: &(impl Tree + ?Sized)) -> Result<()> {
    let path = path.as_ref();
    let failed =
        |cause: zip::result::ZipError| Error::new(ErrorKind::Io, cause.to_string()).context(path.display());
    eval(tensors)?;
    let mut file = AtomicFile::create(path)?;
    let mut archive = ZipWriter::new(&mut file);
    for (name, tensor) in tensors.named_tensors().into_iter().filter(|(_, tensor)| !tensor.is_absent()) {
        let tensor = if tensor.dtype() == DType::BF16 { tensor.cast(DType::F32) } else { tensor.clone() };
        let parts = [Header::new(tensor.dtype(), tensor.shape()?).to_bytes()?, tensor.to_bytes()?];
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(parts[1].len() >= 1 << 31);
        archive.start_file(format!("{name}.npy"), options).map_err(failed)?;
        parts.iter().try_for_each(|part| archive.write_all(part)).map_err(|cause| Error::io(path, cause))?;
    }
    archive.finish().map_err(failed)?;
    file.commit()
}
