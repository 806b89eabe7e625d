//! Indexing one axis by a tensor of integers.

use crate::error::ensure;
use crate::primitive::Gather;
use crate::shape::Shape;
use crate::tensor::op;
use crate::{Axis, Result, Tensor};

impl Tensor {
    /// Picks along an axis by integer `indices`, whose shape replaces that axis. Negative indices count
    /// from the end, and one out of range is an error when the result is computed.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let table = Tensor::arange(6).reshape([3, 2]);
    /// assert_eq!(table.take(&Tensor::new([2, 0]), 0).to_vec::<i64>()?, [4, 5, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take(&self, indices: &Tensor, axis: impl Axis) -> Tensor {
        op("take", || {
            let (shape, axis) = (self.sizes()?, self.axis(axis)?);
            let picked = self.take_along_axis(&indices.along(axis, shape.len())?, axis);
            picked.reshaped([&shape[..axis], indices.sizes()?, &shape[axis + 1..]].concat()[..].into())
        })
    }

    /// Picks along an axis with a separate index for each result, as `argmax(keep(axis))` gives them.
    /// The other axes broadcast.
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Tensor, axis: impl Axis) -> Tensor {
        op("take_along_axis", || {
            let axis = self.axis(axis)?;
            let shape = self.shape_beside(indices, axis)?;
            let x = self.broadcast_to(shape.with(axis, self.sizes()?[axis]));
            Tensor::apply(Gather { axis }, &[&x, &indices.broadcast_to(shape)])
        })
    }

    /// The shape of `indices` once its axes other than `axis` are broadcast with this tensor's.
    pub(crate) fn shape_beside(&self, indices: &Tensor, axis: usize) -> Result<Shape> {
        let (shape, wanted) = (self.sizes()?, indices.sizes()?);
        ensure!(shape.len() == wanted.len(), Shape, "{shape} and the indices {wanted} differ in rank");
        shape.with(axis, wanted[axis]).broadcast(wanted)
    }
}
