//! What layers and losses share to check their arguments.

use tallow_core::{Dim, Result, Tensor};

/// Returns early with an error of the given kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(tallow_core::Error::new(tallow_core::ErrorKind::$kind, format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// The sizes of `x`, or the error that it carries.
pub(crate) fn sizes(x: &Tensor) -> Result<Vec<Dim>> {
    x.check().map(|()| x.all_dims())
}

/// Whether two shapes are the same. A named size that meets itself stays free.
pub(crate) fn are_equal(first: &[Dim], second: &[Dim]) -> Result<bool> {
    let mut pairs = first.iter().zip(second);
    pairs.try_fold(first.len() == second.len(), |equal, (&a, &b)| Ok(equal && (a - b).get()? == 0))
}
