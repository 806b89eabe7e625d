//! Writing a model's folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::Value;
use tallow_core::{Error, LayerPath, Result, Tensor};
use tallow_io::{AtomicFile, save_safetensors_with_metadata};

use crate::errors::invalid;

/// Has `fill` write a draft, which then becomes `folder` in one step. Nothing that exists is replaced.
pub(crate) fn write_folder(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = |cause| Error::io(folder, cause);
    let target = fs::canonicalize(folder).or_else(|_| std::path::absolute(folder)).map_err(failed)?;
    if target.exists() && fs::read_dir(&target).map_err(failed)?.next().is_some() {
        return Err(invalid("the folder isn't empty").context(folder.display()));
    }
    let parent = target.parent().unwrap_or(&target);
    fs::create_dir_all(parent).map_err(failed)?;
    let draft = tempfile::Builder::new().prefix(".tallow-").tempdir_in(parent).map_err(failed)?;
    fill(draft.path())?;
    fs::rename(draft.path(), &target).map_err(failed)?;
    let _ = draft.keep();
    Ok(())
}

/// Writes a file of settings through to the disk, as must happen before its draft becomes a folder.
pub(crate) fn write_json(path: &Path, value: &Value) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    writeln!(file, "{value:#}").map_err(|cause| Error::io(path, cause))?;
    file.commit()
}

/// Writes a weights file with the mark that transformers looks for.
pub(crate) fn write_weights(path: &Path, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    save_safetensors_with_metadata(path, tensors, &BTreeMap::from([("format".into(), "pt".into())]))
}

/// Puts one file of `tensors` in the place of the weights in a draft's `folder`, which may be sharded.
pub(crate) fn replace_weights(folder: &Path, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let remove_old = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.contains(".safetensors") || name.starts_with("pytorch_model") {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    remove_old().map_err(|cause| Error::io(folder, cause))?;
    write_weights(&folder.join("model.safetensors"), tensors)
}

/// The `stored` tensors with the values of `current`, whose names the file has after `prefix`.
///
/// What the model doesn't use, such as BERT's pooler, is kept for the programs that do.
pub(crate) fn updated(
    mut stored: BTreeMap<String, Tensor>,
    prefix: &LayerPath,
    current: Vec<(String, &Tensor)>,
) -> Result<BTreeMap<String, Tensor>> {
    for (name, tensor) in current {
        let name = prefix.join(name).to_string();
        let early_name =
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let key = if stored.contains_key(&early_name) { &early_name } else { &name };
        match stored.get_mut(key) {
            Some(old) if old.shape()? == tensor.shape()? => *old = tensor.clone(),
            _ => {
                let hint = if name.contains(".lora_") { "; merge the adapter first" } else { "" };
                let cause =
                    format!("the model's files have no `{name}` of shape {:?}{hint}", tensor.shape()?);
                return Err(invalid(cause));
            }
        }
    }
    Ok(stored)
}
