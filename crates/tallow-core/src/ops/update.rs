//! Tensors with some elements replaced. They reuse the buffer of a tensor that nothing else holds.

use super::index::from_start;
use super::operand::Operand;
use crate::error::ensure;
use crate::primitive::{Binary, Scatter, SliceUpdate};
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{Axis, Dim, Result, Tensor};

impl Tensor {
    /// This tensor with `values` in place of the elements from `start` on along an axis. Their other axes broadcast.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let updated = Tensor::arange(4).slice_update(0, 1, &Tensor::new([8, 9]));
    /// assert_eq!(updated.to_vec::<i64>()?, [0, 8, 9, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn slice_update(&self, axis: impl Axis, start: impl Into<Dim>, values: &Tensor) -> Tensor {
        let start = start.into();
        op("slice_update", || {
            let (shape, given, axis) = (self.sizes()?, values.sizes()?, self.axis(axis)?);
            ensure!(shape.len() == given.len(), Shape, "{shape} and the values {given} differ in rank");
            let replaced = self.narrow(axis, start, given[axis]).sizes()?.clone();
            let start = from_start(start, shape[axis])?;
            Tensor::apply(
                SliceUpdate { axis, start, step: 1 },
                &[self, &values.cast(self.dtype()).broadcast_to(replaced)],
            )
        })
    }

    /// This tensor with `values` where [`take_along_axis`](Tensor::take_along_axis) would read. Of values with
    /// the same index, the last stays.
    #[track_caller]
    pub fn put_along_axis(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("put_along_axis", || self.scatter(indices, values, self.axis(axis)?, None))
    }

    /// Like [`put_along_axis`](Tensor::put_along_axis), but adds every value to what is there.
    #[track_caller]
    pub fn scatter_add(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("scatter_add", || self.scatter(indices, values, self.axis(axis)?, Some(Binary::Add)))
    }

    /// Like [`put_along_axis`](Tensor::put_along_axis), but multiplies what is there by every value.
    #[track_caller]
    pub fn scatter_mul(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("scatter_mul", || self.scatter(indices, values, self.axis(axis)?, Some(Binary::Mul)))
    }

    /// Like [`put_along_axis`](Tensor::put_along_axis), but keeps the largest of the values and what is there.
    #[track_caller]
    pub fn scatter_max(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("scatter_max", || self.scatter(indices, values, self.axis(axis)?, Some(Binary::Max)))
    }

    /// Like [`put_along_axis`](Tensor::put_along_axis), but keeps the smallest of the values and what is there.
    #[track_caller]
    pub fn scatter_min(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("scatter_min", || self.scatter(indices, values, self.axis(axis)?, Some(Binary::Min)))
    }

    /// This tensor with `values` added where [`take`](Tensor::take) would read, for a list of indices.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let counts = Tensor::zeros([3], DType::I64).index_add(&Tensor::new([2, 0, 2]), 1, 0);
    /// assert_eq!(counts.to_vec::<i64>()?, [1, 0, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index_add(&self, indices: &Tensor, values: impl Operand, axis: impl Axis) -> Tensor {
        op("index_add", || {
            let (axis, list) = (self.axis(axis)?, indices.sizes()?);
            ensure!(list.len() <= 1, Shape, "the indices {list} aren't a list");
            self.scatter(&indices.along(axis, self.rank())?, values, axis, Some(Binary::Add))
        })
    }

    pub(super) fn scatter(
        &self,
        indices: &Tensor,
        values: impl Operand,
        axis: usize,
        combine: Option<Binary>,
    ) -> Result<Tensor> {
        let shape = self.sizes()?.with(axis, self.shape_beside(indices, axis)?[axis]);
        let values = values.term(Sealed).to_tensor(self.dtype(), &shape)?;
        if self.dtype().is_complex() && combine == Some(Binary::Add) {
            return Ok(self
                .to_parts()
                .scatter_add(&indices.unsqueeze(-1), values.to_parts(), axis)
                .as_complex());
        }
        Tensor::apply(Scatter { axis, combine }, &[self, &indices.broadcast_to(shape), &values])
    }
}
