//! Indexing several axes at once by tensors of integers.

use super::operand::Operand;
use crate::axes::{axes_of, inverse_order};
use crate::error::ensure;
use crate::per_axis::PerAxis;
use crate::primitive::Binary;
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{Axes, DType, Result, Tensor};

/// An index over several axes as an index over one, made by merging them.
struct Merged {
    /// The order of the axes that makes the indexed ones neighbours.
    order: PerAxis<usize>,
    /// The tensor in that order, and then with those axes merged into `axis`.
    permuted: Tensor,
    table: Tensor,
    axis: usize,
    positions: Tensor,
}

impl Merged {
    fn new(x: &Tensor, indices: &[&Tensor], axes: &impl Axes) -> Result<Merged> {
        let (shape, axes) = (x.sizes()?, axes_of(axes, x.sizes()?.len())?);
        let (given, wanted) = (indices.len(), axes.len());
        ensure!(given == wanted && given > 0, Shape, "{given} index tensors don't fit {wanted} axes");
        let mut positions = Tensor::zeros((), DType::I64);
        for (&axis, index) in axes.iter().zip(indices) {
            // Looking an index up in its own axis's positions checks its range, and resolves a negative one.
            let resolved = Tensor::arange(shape[axis]).along(axis, axis + 1)?.take(index, axis);
            positions = positions * shape[axis] + resolved.reshape(index.sizes()?);
        }
        let axis = if axes.windows(2).all(|pair| pair[0] + 1 == pair[1]) { axes[0] } else { 0 };
        let mut order: PerAxis<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        order.extend(axes.iter().copied());
        order[axis..].rotate_right(axes.len());
        let permuted = x.permuted(order.clone())?;
        Ok(Merged { order, table: permuted.flatten(axis..axis + wanted), permuted, axis, positions })
    }

    fn write(&self, values: impl Operand, combine: Option<Binary>) -> Result<Tensor> {
        let Merged { order, permuted, table, axis, positions } = self;
        let (shape, axis) = (table.sizes()?, *axis);
        let picked = [&shape[..axis], positions.sizes()?, &shape[axis + 1..]].concat();
        let values = values.term(Sealed).to_tensor(table.dtype(), &picked[..].into())?;
        let values = values.reshaped(shape.with(axis, positions.count()))?;
        let written = table.scatter(&positions.along(axis, shape.len())?, values, axis, combine)?;
        written.reshape(permuted.sizes()?).permuted(inverse_order(order))
    }
}

impl Tensor {
    /// Picks by one tensor of integers for each of `axes`, as NumPy's `x[:, i, j]` does for axes `[1, 2]`.
    ///
    /// The indices broadcast together. Their shape takes the place of the axes if those are consecutive, and
    /// otherwise comes first.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (rows, columns) = (Tensor::new([0, 1]), Tensor::new([2, 0]));
    /// let x = Tensor::arange(6).reshape([2, 3]);
    /// assert_eq!(x.index(&[&rows, &columns], ..).to_vec::<i64>()?, [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index(&self, indices: &[&Tensor], axes: impl Axes) -> Tensor {
        op("index", || Merged::new(self, indices, &axes).map(|at| at.table.take(&at.positions, at.axis)))
    }

    /// This tensor with `values` where [`index`](Tensor::index) would read. Of values with the same indices,
    /// the last stays.
    #[track_caller]
    pub fn index_put(&self, indices: &[&Tensor], values: impl Operand, axes: impl Axes) -> Tensor {
        op("index_put", || Merged::new(self, indices, &axes)?.write(values, None))
    }

    /// Like [`index_put`](Tensor::index_put), but adds every value to what is there.
    #[track_caller]
    pub fn index_put_add(&self, indices: &[&Tensor], values: impl Operand, axes: impl Axes) -> Tensor {
        op("index_put_add", || Merged::new(self, indices, &axes)?.write(values, Some(Binary::Add)))
    }
}
