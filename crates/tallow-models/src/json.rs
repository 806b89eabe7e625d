//! A model's JSON files.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tallow_core::Result;
use tallow_io::{FileBytes, ModelFiles};

use crate::errors::damaged;

pub(crate) fn parse<'a, T: Deserialize<'a>>(file: &'a FileBytes) -> Result<T> {
    serde_json::from_str(file.text()?).map_err(|cause| damaged(file.name(), cause))
}

/// The settings in the file `name`, or their defaults if the model has no such file.
pub(crate) fn parse_or_default<T: DeserializeOwned + Default>(files: &ModelFiles, name: &str) -> Result<T> {
    files.find(name)?.map_or_else(|| Ok(T::default()), |file| parse(&file))
}
