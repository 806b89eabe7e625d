//! Lazy tensors, their primitives and the back ends that run them.

mod error;

pub use error::{Error, ErrorKind, Result};
