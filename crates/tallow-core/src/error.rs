//! The one error type of every Tallow crate.

use std::fmt;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

/// A result whose error is Tallow's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of mistake or failure behind an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or axes that don't fit the op.
    Shape,
    /// A dtype that the op doesn't take.
    DType,
    /// An index out of range.
    Index,
    /// Any other argument that can't be right.
    InvalidInput,
    /// A file, model or tensor that isn't there.
    NotFound,
    /// A file that is damaged, or isn't what it claims to be.
    Format,
    /// A valid request for something that Tallow doesn't do.
    Unsupported,
    /// The operating system refused a read or a write.
    Io,
    /// A download failed.
    Network,
    /// The ranks of a [`Group`](crate::Group) disagree, or another of them has failed or ended.
    Distributed,
    /// A buffer could not be allocated.
    OutOfMemory,
    /// A GPU isn't there, or its driver failed.
    Device,
    /// A transform can't be applied: a derivative is missing, or a traced tensor is read or has escaped.
    Transform,
    /// The gradient of a tensor that has none. See [`Tensor::absent`](crate::Tensor::absent).
    Absent,
}

/// What went wrong, in words, and for a tensor op the call that caused it.
///
/// Clones are cheap, because one error may flow through every later op of a graph.
#[derive(Clone, PartialEq)]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Option<&'static Location<'static>>,
}

impl Error {
    /// An error with a message that names its cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), location: None }))
    }

    /// A failed read or write of the file at `path`.
    pub fn io(path: impl AsRef<Path>, cause: std::io::Error) -> Self {
        Self::from(cause).context(path.as_ref().display())
    }

    /// Puts `subject` (a file, a tensor, an op) in front of the message.
    #[must_use]
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{subject}: {}", details.message);
        self
    }

    /// Names the op and the call at fault, unless an earlier call already has the blame.
    pub(crate) fn blame(self, op: &str, location: &'static Location<'static>) -> Self {
        if self.location().is_some() {
            return self;
        }
        let mut error = self.context(op);
        Arc::make_mut(&mut error.0).location = Some(location);
        error
    }

    /// The kind of failure, for callers that treat some kinds apart.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, without the location.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file and line of the tensor op that failed, if one did.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.location().map_or(Ok(()), |at| write!(f, " (at {}:{})", at.file(), at.line()))
    }
}

// `unwrap` and `fn main() -> Result` print this form, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        let missing = cause.kind() == std::io::ErrorKind::NotFound;
        Self::new(if missing { ErrorKind::NotFound } else { ErrorKind::Io }, cause.to_string())
    }
}

/// Returns early with an error of the given kind and formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Returns early with an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($kind, $($message)+);
        }
    };
}

pub(crate) use {bail, ensure};
