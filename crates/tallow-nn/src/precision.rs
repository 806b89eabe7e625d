//! Half types are too coarse for sums and small steps, so layers, losses and optimizers compute in `f32` at least.

use tallow_core::internal::op;
use tallow_core::{DType, Tensor};

use crate::checks::ensure;

/// `f32`, unless `dtype` is `f64`.
pub(crate) fn wide_dtype(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// `x` in its [`wide_dtype`]. The formulas are for real numbers, so a complex `x` is an error.
#[track_caller]
pub(crate) fn widened(x: &Tensor) -> Tensor {
    op("cast", || {
        ensure!(!x.dtype().is_complex(), DType, "{} would lose its imaginary part", x.dtype());
        Ok(x.cast(wide_dtype(x.dtype())))
    })
}

/// Computes `formula` in at least `f32`, and rounds once to the float dtype of `x`.
pub(crate) fn in_full_precision(x: &Tensor, formula: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let result = formula(&widened(x));
    if x.dtype().is_float() { result.cast(x.dtype()) } else { result }
}
