//! The errors that every kind of model has.

use std::fmt::Display;

use tallow_core::{Error, ErrorKind};

/// The caller's mistake.
pub(crate) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}

pub(crate) fn damaged(subject: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("{subject}: {cause}"))
}

pub(crate) fn unsupported(subject: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{subject}: {cause}"))
}

/// For an output that is NaN or infinite.
pub(crate) fn not_numbers() -> Error {
    Error::new(ErrorKind::Format, "the model's output isn't numbers; its weights are damaged")
}

/// Like [`not_numbers`] for a speech model, where the recording may be at fault.
#[cfg(feature = "audio")]
pub(crate) fn not_numbers_from_audio() -> Error {
    Error::new(ErrorKind::Format, format!("{}, or the samples are far too large", not_numbers().message()))
}
