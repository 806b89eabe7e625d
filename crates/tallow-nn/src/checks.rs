//! What layers and losses share to check their arguments and choose their precision.

use tallow_core::{DType, Dim, Result, Tensor};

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

/// `x` as `f32`, unless it is wider.
pub(crate) fn widened(x: &Tensor) -> Tensor {
    if x.dtype() == DType::F64 { x.clone() } else { x.cast(DType::F32) }
}

/// Computes `formula` in at least `f32`, and rounds once to the float dtype of `x`.
pub(crate) fn in_full_precision(x: &Tensor, formula: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let result = formula(&widened(x));
    if x.dtype().is_float() { result.cast(x.dtype()) } else { result }
}
