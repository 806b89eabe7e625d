//! Reading a model's weights, whichever file they are in.

use tallow_core::{DType, Result};
use tallow_io::{Gguf, ModelFiles};
use tallow_nn::Weights;

/// The weights in `folder` of the model, as f32 on its device.
pub(crate) fn load_weights(files: &ModelFiles, folder: &str) -> Result<Weights> {
    Ok(Weights::new(files.tensors(folder)?).with_dtype(DType::F32).with_device(files.device()))
}

/// The model's GGUF file, if that is what it is kept in.
pub(crate) fn find_gguf(files: &ModelFiles) -> Result<Option<Gguf>> {
    let Some(name) = files.main_file() else { return Ok(None) };
    // A damaged download should hear what is wrong with it, and not that `config.json` is missing.
    let is_gguf = name.ends_with(".gguf") || files.get(name)?.starts_with(b"GGUF");
    is_gguf.then(|| Gguf::read_from(files, name)).transpose()
}
