//! Sorting and searching. Sorts are stable, and NaN counts as the largest value.

use super::several;
use crate::axes::axes_of;
use crate::error::ensure;
use crate::primitive::{ArgSort, Search};
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{Axes, Axis, Dim, Result, Tensor};

impl Tensor {
    /// The positions of the first `count` elements along an axis, or of all, in sorted order.
    fn order(&self, axis: usize, descending: bool, count: Option<Dim>) -> Result<Tensor> {
        let sort = ArgSort { descending, count: count.unwrap_or(self.sizes()?[axis]) };
        Ok(Tensor::apply(sort, &[&self.transpose(axis, -1)])?.transpose(axis, -1))
    }

    /// The `i64` positions that put an axis in ascending order. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: impl Axis) -> Tensor {
        op("argsort", || self.order(self.axis(axis)?, false, None))
    }

    /// The `i64` positions that put an axis in descending order. Equal elements keep their order.
    #[track_caller]
    pub fn argsort_descending(&self, axis: impl Axis) -> Tensor {
        op("argsort_descending", || self.order(self.axis(axis)?, true, None))
    }

    /// The elements in ascending order along an axis, with NaN last.
    #[track_caller]
    pub fn sort(&self, axis: impl Axis) -> Tensor {
        op("sort", || Ok(self.take_along_axis(&self.argsort(axis), axis)))
    }

    /// The elements in descending order along an axis, with NaN first.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Axis) -> Tensor {
        op("sort_descending", || Ok(self.take_along_axis(&self.argsort_descending(axis), axis)))
    }

    /// The `k` largest elements along an axis, largest first, and their positions. The rest aren't sorted.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (values, positions) = Tensor::new([3, 9, 1, 7]).topk(2, 0);
    /// assert_eq!((values.to_vec::<i32>()?, positions.to_vec::<i64>()?), (vec![9, 7], vec![1, 3]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn topk(&self, k: impl Into<Dim>, axis: impl Axis) -> (Tensor, Tensor) {
        several("topk", || {
            let (k, shape, axis) = (k.into(), self.sizes()?, self.axis(axis)?);
            let fits = !k.is_below(Dim::ZERO)? && !shape[axis].is_below(k)?;
            ensure!(fits, Index, "axis {axis} of {shape} doesn't have {k} elements");
            let positions = self.order(axis, true, Some(k))?;
            Ok([self.take_along_axis(&positions, axis), positions])
        })
        .into()
    }

    /// The positions that [`partition`](Tensor::partition) takes its elements from.
    #[track_caller]
    pub fn argpartition(&self, kth: impl Into<Dim>, axis: impl Axis) -> Tensor {
        op("argpartition", || self.get(axis, kth).check().map(|()| self.argsort(axis)))
    }

    /// The elements with the one at `kth` in its sorted place, none larger before it and none smaller after.
    /// It costs as much as [`sort`](Tensor::sort); [`topk`](Tensor::topk) costs less.
    #[track_caller]
    pub fn partition(&self, kth: impl Into<Dim>, axis: impl Axis) -> Tensor {
        op("partition", || Ok(self.take_along_axis(&self.argpartition(kth, axis), axis)))
    }

    /// The middle element or, as in NumPy, the mean of the middle two. It is NaN if any element is.
    #[track_caller]
    pub fn median(&self, axes: impl Axes) -> Tensor {
        op("median", || {
            let (shape, dtype) = (self.sizes()?, self.dtype().or_f32());
            let reduced = axes_of(&axes, shape.len())?;
            let kept = (0..shape.len()).filter(|axis| !reduced.contains(axis));
            let rows = self.permuted(kept.chain(reduced.iter().copied()).collect())?;
            let sorted = rows.flatten(shape.len() - reduced.len()..).sort(-1).cast(dtype.widened());
            let count = sorted.dim(-1);
            ensure!(!count.equals(Dim::ZERO)?, Shape, "the reduced axes of {shape} have no elements");
            let [low, high, last] = [(count - 1) / 2, count / 2, count - 1].map(|at| sorted.get(-1, at));
            let median = last.isnan().select(&last, low * 0.5 + high * 0.5).cast(dtype);
            if !axes.is_kept(Sealed) {
                return Ok(median);
            }
            median.reshaped(reduced.iter().fold(shape.clone(), |shape, &axis| shape.with(axis, Dim::ONE)))
        })
    }

    /// The first `i64` position in this sorted list at which each value could go and keep it sorted.
    ///
    /// With more than one axis, each row of `values` is looked up in the matching row of this tensor.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (edges, values) = (Tensor::new([1, 3, 5]), Tensor::new([3, 6]));
    /// assert_eq!(edges.searchsorted(&values).to_vec::<i64>()?, [1, 3]);
    /// assert_eq!(edges.searchsorted_right(&values).to_vec::<i64>()?, [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: &Tensor) -> Tensor {
        op("searchsorted", || self.search(values, Search { after_equals: false }))
    }

    /// Like [`searchsorted`](Tensor::searchsorted), but the last such position.
    #[track_caller]
    pub fn searchsorted_right(&self, values: &Tensor) -> Tensor {
        op("searchsorted_right", || self.search(values, Search { after_equals: true }))
    }

    fn search(&self, values: &Tensor, search: Search) -> Result<Tensor> {
        let (last, dtype) = (self.axis(-1)?, self.dtype().promote(values.dtype()));
        let (sorted, values) = (self.cast(dtype), values.cast(dtype));
        if last == 0 {
            return Tensor::apply(search, &[&sorted, &values.flatten(..)])?.reshaped(values.sizes()?.clone());
        }
        let shape = self.shape_beside(&values, last)?;
        Tensor::apply(
            search,
            &[&sorted.broadcast_to(shape.with(last, self.dim(last))), &values.broadcast_to(shape)],
        )
    }
}
