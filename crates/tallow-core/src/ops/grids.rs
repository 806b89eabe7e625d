//! Tensors whose elements follow from their positions: grids, patterns of diagonals, and windows.

use std::f64::consts::TAU;

use super::several;
use crate::error::ensure;
use crate::tensor::op;
use crate::{DType, Dim, Tensor};

/// Which diagonal each element of a matrix is on: 0 is the main one, and positive ones are above it.
pub(super) fn diagonals(rows: Dim, columns: Dim) -> Tensor {
    Tensor::arange(columns) - Tensor::arange(rows).unsqueeze(1)
}

impl Tensor {
    /// `count` evenly spaced values from `start` to `stop`, both included.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::linspace(0.0, 1.0, 3, DType::F32).to_vec::<f32>()?, [0.0, 0.5, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn linspace(start: f64, stop: f64, count: impl Into<Dim>, dtype: DType) -> Tensor {
        let count = count.into();
        op("linspace", || {
            let (steps, last) = (Tensor::arange(count), (count - 1).max(1));
            let values = steps.cast(DType::F64) * (stop - start) / last + start;
            Ok(steps.eq(last).select(stop, values).cast(dtype))
        })
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(size: impl Into<Dim>, dtype: DType) -> Tensor {
        let size = size.into();
        op("eye", || Ok(Tensor::eye_offset(size, size, 0, dtype)))
    }

    /// A matrix with ones on one diagonal: 0 is the main one, and positive ones are above it.
    #[track_caller]
    pub fn eye_offset(
        rows: impl Into<Dim>,
        columns: impl Into<Dim>,
        diagonal: impl Into<Dim>,
        dtype: DType,
    ) -> Tensor {
        op("eye_offset", || Ok(diagonals(rows.into(), columns.into()).eq(diagonal.into()).cast(dtype)))
    }

    /// A matrix with ones on and below one diagonal.
    #[track_caller]
    pub fn tri(
        rows: impl Into<Dim>,
        columns: impl Into<Dim>,
        diagonal: impl Into<Dim>,
        dtype: DType,
    ) -> Tensor {
        op("tri", || Ok(diagonals(rows.into(), columns.into()).le(diagonal.into()).cast(dtype)))
    }

    /// Views of `N` lists on their common grid, with list `i` along axis `i`: PyTorch's `indexing="ij"`.
    #[track_caller]
    pub fn meshgrid<const N: usize>(lists: [&Tensor; N]) -> [Tensor; N] {
        several("meshgrid", || {
            let shape = lists.map(Tensor::count);
            Ok(std::array::from_fn(|axis| {
                lists[axis].along(axis, N).map_or_else(Tensor::from, |list| list.broadcast_to(shape))
            }))
        })
    }

    /// The symmetric triangular window. A periodic window is one of `length + 1` without its last element.
    #[track_caller]
    pub fn bartlett(length: impl Into<Dim>, dtype: DType) -> Tensor {
        window("bartlett", length.into(), dtype, |t| 1 - (2 * t - 1).abs())
    }

    /// The symmetric Hann window.
    #[track_caller]
    pub fn hanning(length: impl Into<Dim>, dtype: DType) -> Tensor {
        window("hanning", length.into(), dtype, |t| 0.5 - 0.5 * (TAU * t).cos())
    }

    /// The symmetric Hamming window.
    #[track_caller]
    pub fn hamming(length: impl Into<Dim>, dtype: DType) -> Tensor {
        window("hamming", length.into(), dtype, |t| 0.54 - 0.46 * (TAU * t).cos())
    }

    /// The symmetric Blackman window.
    #[track_caller]
    pub fn blackman(length: impl Into<Dim>, dtype: DType) -> Tensor {
        window("blackman", length.into(), dtype, |t| {
            0.42 - 0.5 * (TAU * t).cos() + 0.08 * (2.0 * TAU * t).cos()
        })
    }
}

/// A window from its shape between 0 and 1. A window of one element is its peak.
#[track_caller]
fn window(name: &'static str, length: Dim, dtype: DType, shape: fn(&Tensor) -> Tensor) -> Tensor {
    op(name, || {
        ensure!(dtype.is_float(), DType, "the dtype must be a float, not {dtype}");
        let values = shape(&Tensor::linspace(0.0, 1.0, length, DType::F64));
        Ok(Tensor::full((), length, DType::I64).eq(1).select(1, values).cast(dtype))
    })
}
