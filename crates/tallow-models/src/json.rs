//! A model's JSON files.

use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tallow_core::{Error, ErrorKind, Result};
use tallow_io::{FileBytes, ModelFiles};

pub(crate) fn parse<'a, T: Deserialize<'a>>(file: &'a FileBytes) -> Result<T> {
    serde_json::from_str(file.text()?).map_err(|cause| damaged(file.name(), cause))
}

/// The settings in the file `name`, or their defaults if the model has no such file.
pub(crate) fn parse_or_default<T: DeserializeOwned + Default>(files: &ModelFiles, name: &str) -> Result<T> {
    files.find(name)?.map_or_else(|| Ok(T::default()), |file| parse(&file))
}

pub(crate) fn damaged(subject: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("{subject}: {cause}"))
}

pub(crate) fn unsupported(subject: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{subject}: {cause}"))
}
