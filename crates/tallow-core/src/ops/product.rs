//! Products of matrices and vectors.

use super::complex;
use crate::error::ensure;
use crate::primitive::Matmul;
use crate::shape::Shape;
use crate::tensor::op;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The matrix product, with NumPy's rules: axes before the last two are a batch and broadcast, and a
    /// vector counts as a row on the left or a column on the right. Half types accumulate in `f32`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let batch = Tensor::ones([5, 2, 3], DType::F32);
    /// assert_eq!(batch.matmul(&Tensor::ones([3, 4], DType::F32)).shape()?, [5, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        op("matmul", || {
            let (a, b) = (self.sizes()?, other.sizes()?);
            ensure!(!a.is_empty() && !b.is_empty(), Shape, "{a} by {b}: a scalar is not a matrix");
            let (columns, rows) = (a[a.len() - 1], b[b.len().saturating_sub(2)]);
            ensure!(columns.equals(rows)?, Shape, "{a} by {b}: inner sizes {columns} and {rows} differ");
            let dtype = self.dtype().promote(other.dtype());
            let left = self.cast(dtype);
            let right = if b.len() == 2 { other.readable_as(dtype) } else { other.cast(dtype) };
            match (a.len(), b.len()) {
                (1, 1) => Ok(product(&left.unsqueeze(0), &right.unsqueeze(1))?.reshape(())),
                (1, _) => Ok(product(&left.unsqueeze(0), &right)?.squeeze(-2)),
                (_, 1) => Ok(product(&left, &right.unsqueeze(1))?.squeeze(-1)),
                _ => product(&left, &right),
            }
        })
    }

    /// A cast, unless the kernels can widen the elements as they read them. Weights and caches of a half
    /// type so stay half the size.
    pub(super) fn readable_as(&self, dtype: DType) -> Tensor {
        if dtype == DType::F32 && self.dtype().is_half() { self.clone() } else { self.cast(dtype) }
    }
}

fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    if left.dtype().is_complex() {
        return Ok(complex::product(left, right, Tensor::matmul));
    }
    let (a, b) = (left.sizes()?, right.sizes()?);
    if b.len() == 2 {
        return Tensor::apply(Matmul, &[left, right]);
    }
    let ((a_batch, a_matrix), (b_batch, b_matrix)) = (a.split_at(a.len() - 2), b.split_at(b.len() - 2));
    let batch = Shape::from(a_batch).broadcast(&b_batch.into());
    let batch = batch.map_err(|error| error.context(format_args!("{a} by {b}")))?;
    let left = left.broadcast_to([&batch, a_matrix].concat());
    Tensor::apply(Matmul, &[&left, &right.broadcast_to([&batch, b_matrix].concat())])
}
