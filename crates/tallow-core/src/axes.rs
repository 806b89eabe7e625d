//! Axis arguments.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};

use crate::Result;
use crate::error::ensure;
use crate::per_axis::PerAxis;
use crate::sealed::Sealed;

/// One axis, as any integer. Negative axes count from the end, so -1 is the last.
pub trait Axis: Copy {
    #[doc(hidden)]
    fn signed(self, _: Sealed) -> i128;
}

/// The position of `axis` among `rank` axes.
pub(crate) fn axis_of(axis: impl Axis, rank: usize) -> Result<usize> {
    resolve(axis.signed(Sealed), rank)
}

fn resolve(axis: i128, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i128 } else { axis };
    ensure!((0..rank as i128).contains(&position), Shape, "axis {axis} is out of range for rank {rank}");
    Ok(position as usize)
}

/// Several axes: one [`Axis`], a list or range of them, or `..` for all. Reductions also take [`keep`].
pub trait Axes {
    #[doc(hidden)]
    fn positions(&self, rank: usize, _: Sealed) -> Result<PerAxis<usize>>;
    #[doc(hidden)]
    fn is_kept(&self, _: Sealed) -> bool {
        false
    }
    /// How many axes come before these, if they are none. Only a range has a place of its own.
    #[doc(hidden)]
    fn place_if_empty(&self, rank: usize, _: Sealed) -> Result<usize> {
        Ok(rank)
    }
}

/// The positions of `axes` among `rank` axes, in the order given.
pub(crate) fn axes_of(axes: &impl Axes, rank: usize) -> Result<PerAxis<usize>> {
    let positions = axes.positions(rank, Sealed)?;
    for (index, axis) in positions.iter().enumerate() {
        ensure!(!positions[..index].contains(axis), Shape, "axis {axis} is given twice");
    }
    Ok(positions)
}

/// The order of axes that undoes a permutation by `order`.
pub(crate) fn inverse_order(order: &[usize]) -> PerAxis<usize> {
    let mut inverse = PerAxis::from_slice(order);
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// Axes that a reduction leaves in place with size 1. Made by [`keep`].
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(A);

/// Makes a reduction leave `axes` in place with size 1, as NumPy's `keepdims` does.
///
/// ```
/// # use tallow_core::*;
/// let x = Tensor::ones([2, 3], DType::F32);
/// assert_eq!(x.sum(-1).shape()?, [2]);
/// assert_eq!(x.sum(keep(-1)).shape()?, [2, 1]);
/// # Ok::<(), Error>(())
/// ```
pub fn keep<A: Axes>(axes: A) -> Keep<A> {
    Keep(axes)
}

impl<A: Axes> Axes for Keep<A> {
    fn positions(&self, rank: usize, _: Sealed) -> Result<PerAxis<usize>> {
        self.0.positions(rank, Sealed)
    }

    fn is_kept(&self, _: Sealed) -> bool {
        true
    }
}

impl<A: Axes> Axes for &A {
    fn positions(&self, rank: usize, _: Sealed) -> Result<PerAxis<usize>> {
        (**self).positions(rank, Sealed)
    }

    fn is_kept(&self, _: Sealed) -> bool {
        (**self).is_kept(Sealed)
    }

    fn place_if_empty(&self, rank: usize, _: Sealed) -> Result<usize> {
        (**self).place_if_empty(rank, Sealed)
    }
}

macro_rules! integer_axes {
    ($($integer:ty),*) => {$(
        impl Axis for $integer {
            fn signed(self, _: Sealed) -> i128 {
                self as i128
            }
        }

        impl Axes for $integer {
            fn positions(&self, rank: usize, _: Sealed) -> Result<PerAxis<usize>> {
                [*self].positions(rank, Sealed)
            }
        }
    )*};
}

integer_axes!(i32, i64, isize, usize);

macro_rules! list_axes {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<A: Axis, $($generics)*> Axes for $list {
            fn positions(&self, rank: usize, _: Sealed) -> Result<PerAxis<usize>> {
                self.iter().map(|&axis| axis_of(axis, rank)).collect()
            }
        }
    )*};
}

list_axes! {
    [const N: usize] [A; N];
    [] &[A];
    [] Vec<A>;
}

/// The position of a range's bound, which may also be one past the last axis.
fn bound_of(bound: impl Axis, rank: usize) -> Result<usize> {
    if bound.signed(Sealed) == rank as i128 { Ok(rank) } else { axis_of(bound, rank) }
}

macro_rules! range_axes {
    ($([$($generics:tt)*] $range:ty: |$this:ident, $rank:ident| $positions:expr;)*) => {$(
        impl<$($generics)*> Axes for $range {
            fn positions(&self, $rank: usize, _: Sealed) -> Result<PerAxis<usize>> {
                let $this = self;
                Ok($positions.collect())
            }

            fn place_if_empty(&self, $rank: usize, _: Sealed) -> Result<usize> {
                let $this = self;
                Ok($positions.start)
            }
        }
    )*};
}

range_axes! {
    [] RangeFull: |_all, rank| 0..rank;
    [A: Axis] Range<A>: |range, rank| bound_of(range.start, rank)?..bound_of(range.end, rank)?;
    [A: Axis] RangeFrom<A>: |range, rank| bound_of(range.start, rank)?..rank;
    [A: Axis] RangeTo<A>: |range, rank| 0..bound_of(range.end, rank)?;
    [A: Axis] RangeInclusive<A>: |range, rank| axis_of(*range.start(), rank)?..axis_of(*range.end(), rank)? + 1;
}
