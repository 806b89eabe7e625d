//! What can end a call early, and the exception that each becomes.

use std::any::Any;

use magnus::prelude::*;
use magnus::{ExceptionClass, Ruby, Value};
use tallow::ErrorKind;

use crate::convert::constant;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    /// An exception, `break` or `throw` that is on its way through. No Ruby code may run until it goes on.
    Ruby(magnus::Error),
    Tallow(tallow::Error),
    Type(String),
    Argument(String),
    Panic(String),
}

impl Failure {
    pub fn expected(wanted: &str, found: Value) -> Failure {
        Failure::Type(format!("expected {wanted}, not {}", found.class().inspect()))
    }

    pub fn from_panic(payload: Box<dyn Any + Send>) -> Failure {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Failure::Panic(format!("a bug in Tallow: {text}"))
    }

    /// Names the argument that is at fault.
    pub fn about(self, name: &str) -> Failure {
        match self {
            Failure::Type(cause) => Failure::Type(format!("{name}: {cause}")),
            Failure::Argument(cause) => Failure::Argument(format!("{name}: {cause}")),
            other => other,
        }
    }

    pub fn into_error(self, ruby: &Ruby) -> magnus::Error {
        let ours = |name: &str, message: String| match constant::<ExceptionClass>(ruby, name) {
            Ok(class) => magnus::Error::new(class, message),
            Err(error) => error,
        };
        match self {
            Failure::Ruby(error) => error,
            Failure::Tallow(error) => ours(class_for(error.kind()), error.message().into()),
            Failure::Type(cause) => magnus::Error::new(ruby.exception_type_error(), cause),
            Failure::Argument(cause) => magnus::Error::new(ruby.exception_arg_error(), cause),
            Failure::Panic(cause) => ours("InternalError", cause),
        }
    }
}

fn class_for(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Shape => "ShapeError",
        ErrorKind::DType => "DTypeError",
        ErrorKind::Index => "IndexError",
        ErrorKind::InvalidInput => "InputError",
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Format => "FormatError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Io => "FileError",
        ErrorKind::Network => "NetworkError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Transform | ErrorKind::Absent => "TransformError",
        _ => "Error",
    }
}

impl From<magnus::Error> for Failure {
    fn from(error: magnus::Error) -> Failure {
        Failure::Ruby(error)
    }
}

impl From<tallow::Error> for Failure {
    fn from(error: tallow::Error) -> Failure {
        Failure::Tallow(error)
    }
}
