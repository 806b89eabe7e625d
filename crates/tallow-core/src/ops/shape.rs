//! Rearranging axes, and joining tensors. All but the joins are views: they copy nothing if strides allow.

use crate::axes::{axes_of, axis_of};
use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::primitive::{Concat, View};
use crate::sealed::Sealed;
use crate::shape::{Shape, shape_of};
use crate::tensor::op;
use crate::{Axes, Axis, Dim, IntoShape, Result, Tensor};

impl Tensor {
    pub(crate) fn reshaped(&self, shape: Shape) -> Result<Tensor> {
        if *self.sizes()? == shape { Ok(self.clone()) } else { Tensor::apply(View::Reshape(shape), &[self]) }
    }

    /// The same elements, in row-major order, with another shape. One size may be -1, for whatever is left.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(12).reshape([2, -1, 3]).shape()?, [2, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Tensor {
        op("reshape", || self.reshaped(resolve_unknown_size(shape_of(shape)?, self.sizes()?)?))
    }

    /// Merges neighbouring axes into one: `flatten(..)` gives a vector, and `flatten(1..)` a matrix. An empty
    /// range becomes an axis of size 1, so `flatten(..-1)` makes a vector one row.
    #[track_caller]
    pub fn flatten(&self, axes: impl Axes) -> Tensor {
        op("flatten", || {
            let shape = self.sizes()?;
            let (if_empty, axes) = (axes.place_if_empty(shape.len(), Sealed)?, axes_of(&axes, shape.len())?);
            ensure!(
                axes.windows(2).all(|pair| pair[0] + 1 == pair[1]),
                Shape,
                "axes {axes:?} aren't neighbours"
            );
            let first = axes.first().copied().unwrap_or(if_empty);
            let (before, (merged, after)) = (&shape[..first], shape[first..].split_at(axes.len()));
            self.reshaped([before, &[merged.iter().copied().product()], after].concat()[..].into())
        })
    }

    /// Splits one axis into several. One of their sizes may be -1.
    #[track_caller]
    pub fn unflatten(&self, axis: impl Axis, sizes: impl IntoShape) -> Tensor {
        op("unflatten", || {
            let (shape, axis) = (self.sizes()?, self.axis(axis)?);
            let sizes = resolve_unknown_size(shape_of(sizes)?, &shape[axis..=axis].into())?;
            ensure!(
                sizes.count().equals(shape[axis])?,
                Shape,
                "axis {axis} of {shape} doesn't split into {sizes}"
            );
            self.reshaped([&shape[..axis], &sizes, &shape[axis + 1..]].concat()[..].into())
        })
    }

    /// Removes axes of size 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Axes) -> Tensor {
        op("squeeze", || {
            let shape = self.sizes()?;
            let axes = axes_of(&axes, shape.len())?;
            for &axis in &axes {
                ensure!(shape[axis].equals(Dim::ONE)?, Shape, "axis {axis} of {shape} doesn't have size 1");
            }
            self.reshaped(
                (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect(),
            )
        })
    }

    /// Adds an axis of size 1, which becomes `axis` of the result.
    #[track_caller]
    pub fn unsqueeze(&self, axis: impl Axis) -> Tensor {
        op("unsqueeze", || {
            let mut shape = self.sizes()?.clone();
            shape.0.insert(axis_of(axis, shape.len() + 1)?, Dim::ONE);
            self.reshaped(shape)
        })
    }

    pub(crate) fn permuted(&self, order: PerAxis<usize>) -> Result<Tensor> {
        if order.iter().copied().eq(0..self.sizes()?.len()) {
            return Ok(self.clone());
        }
        Tensor::apply(View::Permute(order), &[self])
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, order: impl Axes) -> Tensor {
        op("permute", || self.permuted(axes_of(&order, self.sizes()?.len())?))
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, first: impl Axis, second: impl Axis) -> Tensor {
        op("transpose", || {
            let mut order: PerAxis<usize> = (0..self.rank()).collect();
            order.swap(self.axis(first)?, self.axis(second)?);
            self.permuted(order)
        })
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(&self) -> Tensor {
        op("t", || Ok(self.transpose(-2, -1)))
    }

    /// Moves one axis, keeping the order of the others.
    #[track_caller]
    pub fn moveaxis(&self, from: impl Axis, to: impl Axis) -> Tensor {
        op("moveaxis", || {
            let (from, to) = (self.axis(from)?, self.axis(to)?);
            let mut order: PerAxis<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
            order.insert(to, from);
            self.permuted(order)
        })
    }

    /// Repeats the tensor along new leading axes and axes of size 1, without copying.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl IntoShape) -> Tensor {
        op("broadcast_to", || {
            let shape = shape_of(shape)?;
            if *self.sizes()? == shape {
                Ok(self.clone())
            } else {
                Tensor::apply(View::Broadcast(shape), &[self])
            }
        })
    }

    /// A view with `count` copies along a new first axis.
    pub(crate) fn repeated_in_front(&self, count: Dim) -> Tensor {
        self.broadcast_to([&[count], &self.all_dims()[..]].concat())
    }

    /// All the elements along one of `rank` axes, ready to broadcast along the others.
    pub(crate) fn along(&self, axis: usize, rank: usize) -> Result<Tensor> {
        self.reshaped(Shape::from_iter(vec![Dim::ONE; rank]).with(axis, self.sizes()?.count()))
    }

    /// Sliding windows of `size` along an axis, `step` apart. The position in a window is a new last axis.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(5).unfold(0, 3, 2).to_vec::<i64>()?, [0, 1, 2, 2, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unfold(&self, axis: impl Axis, size: impl Into<Dim>, step: usize) -> Tensor {
        op("unfold", || {
            ensure!(step > 0, InvalidInput, "the step is zero");
            Tensor::apply(View::Windows { axis: self.axis(axis)?, size: size.into(), step }, &[self])
        })
    }

    /// Joins tensors along an axis that they already have.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (a, b) = (Tensor::new([1, 2]), Tensor::new([3]));
    /// assert_eq!(Tensor::concat(&[&a, &b], 0).to_vec::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn concat(tensors: &[impl AsRef<Tensor>], axis: impl Axis) -> Tensor {
        op("concat", || {
            let Some(first) = tensors.first().map(AsRef::as_ref) else {
                bail!(InvalidInput, "there are no tensors")
            };
            let dtype =
                tensors.iter().fold(first.dtype(), |dtype, tensor| dtype.promote(tensor.as_ref().dtype()));
            let (axis, parts) = (first.axis(axis)?, tensors.iter().map(|tensor| tensor.as_ref().cast(dtype)));
            match &parts.collect::<Vec<_>>()[..] {
                [only] => Ok(only.clone()),
                parts => Tensor::apply(Concat { axis }, &parts.iter().collect::<Vec<_>>()),
            }
        })
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(tensors: &[impl AsRef<Tensor>], axis: impl Axis) -> Tensor {
        op("stack", || {
            let parts: Vec<_> = tensors.iter().map(|tensor| tensor.as_ref().unsqueeze(axis)).collect();
            Ok(Tensor::concat(&parts, axis))
        })
    }
}

/// Replaces a size of -1 by the one that gives `shape` as many elements as `source`.
fn resolve_unknown_size(shape: Shape, source: &Shape) -> Result<Shape> {
    let Some(unknown) = shape.iter().position(|size| size.literal() == Some(-1)) else { return Ok(shape) };
    let known = shape.with(unknown, Dim::ONE);
    ensure!(!known.contains(&Dim::from(-1)), Shape, "only one size of {shape} can be -1");
    known.validate()?;
    let divides = known.count() != Dim::ZERO && (source.count() % known.count()).equals(Dim::ZERO)?;
    ensure!(divides, Shape, "no size in place of the -1 gives {shape} the elements of {source}");
    Ok(shape.with(unknown, source.count() / known.count()))
}
