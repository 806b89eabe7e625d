//! Slicing by positions and ranges.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::operand::Operand;
use crate::axes::axes_of;
use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::primitive::{SliceUpdate, View};
use crate::sealed::Sealed;
use crate::shape::Shape;
use crate::tensor::op;
use crate::{Axes, Axis, Dim, Result, Tensor};

/// One item of a [`slice`](Tensor::slice): an integer, a range, [`NewAxis`] or [`Ellipsis`].
#[derive(Clone, Copy, Debug)]
pub struct Index {
    item: Item,
    step: Option<isize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Item {
    At(Dim),
    Range { start: Option<Dim>, stop: Option<Dim>, includes_stop: bool },
    NewAxis,
    Ellipsis,
}

/// In a [`slice`](Tensor::slice), adds an axis of size 1.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// In a [`slice`](Tensor::slice), stands for all the axes that aren't mentioned.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

impl Index {
    /// Takes every `step`th element of a range, backwards if `step` is negative.
    #[must_use]
    pub fn step(self, step: isize) -> Index {
        Index { step: Some(step), ..self }
    }
}

/// Lists the items of a [`slice`](Tensor::slice). A range may be followed by `;` and a step.
#[macro_export]
macro_rules! s {
    ($($item:expr $(; $step:expr)?),* $(,)?) => {
        [$({
            // `1..-1` isn't empty here, since negative bounds count from the end.
            #[allow(clippy::reversed_empty_ranges)]
            let item = $crate::Index::from($item);
            item$(.step($step))?
        }),*]
    };
}

macro_rules! indices {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $item:expr;)*) => {$(
        impl<$($generics)*> From<$type> for Index {
            fn from($value: $type) -> Index {
                Index { item: $item, step: None }
            }
        }
    )*};
}

fn range(start: Option<Dim>, stop: Option<Dim>, includes_stop: bool) -> Item {
    Item::Range { start, stop, includes_stop }
}

indices! {
    [T: Into<Dim>] T: |index| Item::At(index.into());
    [] NewAxis: |_marker| Item::NewAxis;
    [] Ellipsis: |_marker| Item::Ellipsis;
    [] RangeFull: |_all| range(None, None, false);
    [T: Into<Dim>] Range<T>: |bounds| range(Some(bounds.start.into()), Some(bounds.end.into()), false);
    [T: Into<Dim>] RangeFrom<T>: |bounds| range(Some(bounds.start.into()), None, false);
    [T: Into<Dim>] RangeTo<T>: |bounds| range(None, Some(bounds.end.into()), false);
    [T: Into<Dim>] RangeToInclusive<T>: |bounds| range(None, Some(bounds.end.into()), true);
    [T: Into<Dim>] RangeInclusive<T>: |bounds| {
        let (start, stop) = bounds.into_inner();
        range(Some(start.into()), Some(stop.into()), true)
    };
}

/// A position on an axis of `size`, where negative ones count from the end.
pub(super) fn from_start(position: Dim, size: Dim) -> Result<Dim> {
    Ok(if position.is_below(Dim::ZERO)? { position + size } else { position })
}

/// A position that must exist on an axis of `size`.
fn existing(given: Dim, size: Dim) -> Result<Dim> {
    let position = from_start(given, size)?;
    let exists = !position.is_below(Dim::ZERO)? && position.is_below(size)?;
    ensure!(exists, Index, "index {given} is out of range for an axis of size {size}");
    Ok(position)
}

/// Evenly spaced positions of one axis.
#[derive(Clone, Copy)]
struct Cut {
    axis: usize,
    start: Dim,
    length: Dim,
    step: isize,
}

impl Cut {
    fn of(&self, x: &Tensor) -> Result<Tensor> {
        x.stepped(self.axis, self.start, self.length, self.step)
    }
}

/// What `indices` keep of each axis that they narrow, and the shape of the result.
fn resolve(indices: &[Index], shape: &Shape) -> Result<(PerAxis<Cut>, Shape)> {
    let count = |wanted: fn(&Item) -> bool| indices.iter().filter(|index| wanted(&index.item)).count();
    let mentioned = count(|item| matches!(item, Item::At(_) | Item::Range { .. }));
    ensure!(mentioned <= shape.len(), Shape, "{mentioned} indices are too many for {shape}");
    ensure!(count(|item| *item == Item::Ellipsis) <= 1, Shape, "only one Ellipsis is allowed");
    let (mut cuts, mut result, mut axis) = (PerAxis::new(), PerAxis::new(), 0);
    for &Index { item, step } in indices {
        ensure!(
            step.is_none() || matches!(item, Item::Range { .. }),
            InvalidInput,
            "only a range can have a step"
        );
        match item {
            Item::At(position) => {
                cuts.push(Cut { axis, start: existing(position, shape[axis])?, length: Dim::ONE, step: 1 });
                axis += 1;
            }
            Item::Range { start, stop, includes_stop } => {
                let step = step.unwrap_or(1);
                let (start, length) = span(shape[axis], (start, stop), includes_stop, step)?;
                if (start, length, step) != (Dim::ZERO, shape[axis], 1) {
                    cuts.push(Cut { axis, start, length, step });
                }
                result.push(length);
                axis += 1;
            }
            Item::NewAxis => result.push(Dim::ONE),
            Item::Ellipsis => {
                result.extend_from_slice(&shape[axis..][..shape.len() - mentioned]);
                axis += shape.len() - mentioned;
            }
        }
    }
    result.extend_from_slice(&shape[axis..]);
    Ok((cuts, Shape(result)))
}

/// The start and length of a range, cut to fit an axis of `size`.
fn span(
    size: Dim,
    bounds: (Option<Dim>, Option<Dim>),
    includes_stop: bool,
    step: isize,
) -> Result<(Dim, Dim)> {
    ensure!(step != 0, InvalidInput, "the step is zero");
    let (low, high) = if step > 0 { (Dim::ZERO, size) } else { (Dim::from(-1), size - 1) };
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let fit =
        |bound: Dim, past: isize| from_start(bound, size).map(|bound| (bound + past).max(low).min(high));
    let start = bounds.0.map_or(Ok(first), |start| fit(start, 0))?;
    let stop = bounds.1.map_or(Ok(last), |stop| fit(stop, step.signum() * isize::from(includes_stop)))?;
    Ok((start, (stop - start).div_ceil(step).max(0).checked()?))
}

impl Tensor {
    /// A view of part of the tensor, with NumPy's rules: negative positions count from the end, ranges are
    /// cut to fit, an integer drops its axis, and axes that aren't mentioned are kept whole.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::arange(12).reshape([3, 4]);
    /// assert_eq!(x.slice(s![-1, 1..-1]).to_vec::<i64>()?, [9, 10]); // x[-1, 1:-1]
    /// assert_eq!(x.slice(s![..;-1, 0]).to_vec::<i64>()?, [8, 4, 0]); // x[::-1, 0]
    /// assert_eq!(x.slice(s![Ellipsis, NewAxis]).shape()?, [3, 4, 1]); // x[..., None]
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn slice(&self, indices: impl AsRef<[Index]>) -> Tensor {
        op("slice", || {
            let (cuts, shape) = resolve(indices.as_ref(), self.sizes()?)?;
            cuts.iter().try_fold(self.clone(), |view, cut| cut.of(&view))?.reshaped(shape)
        })
    }

    /// This tensor with `values` where [`slice`](Tensor::slice) would read. They broadcast, and take its dtype.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::arange(6).reshape([2, 3]).slice_assign(s![-1, ..;2], 9); // x[-1, ::2] = 9
    /// assert_eq!(x.to_vec::<i64>()?, [0, 1, 2, 9, 4, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn slice_assign(&self, indices: impl AsRef<[Index]>, values: impl Operand) -> Tensor {
        op("slice_assign", || {
            let (cuts, shape) = resolve(indices.as_ref(), self.sizes()?)?;
            self.assigned(&cuts, &*values.term(Sealed).to_tensor(self.dtype(), &shape)?)
        })
    }

    fn assigned(&self, cuts: &[Cut], values: &Tensor) -> Result<Tensor> {
        let Some((cut @ &Cut { axis, start, step, .. }, inner)) = cuts.split_first() else {
            return values.reshaped(self.sizes()?.clone());
        };
        Tensor::apply(SliceUpdate { axis, start, step }, &[self, &cut.of(self)?.assigned(inner, values)?])
    }

    pub(crate) fn stepped(&self, axis: usize, start: Dim, length: Dim, step: isize) -> Result<Tensor> {
        if (start, length, step) == (Dim::ZERO, self.sizes()?[axis], 1) {
            return Ok(self.clone());
        }
        Tensor::apply(View::Slice { axis, start: start.checked()?, length, step }, &[self])
    }

    /// `length` elements along an axis, from `start`. Unlike a range in a slice, they must all exist.
    #[track_caller]
    pub fn narrow(&self, axis: impl Axis, start: impl Into<Dim>, length: impl Into<Dim>) -> Tensor {
        let (given, length) = (start.into(), length.into());
        op("narrow", || {
            let (shape, axis) = (self.sizes()?, self.axis(axis)?);
            let start = from_start(given, shape[axis])?;
            if start.is_below(Dim::ZERO)?
                || length.is_below(Dim::ZERO)?
                || shape[axis].is_below(start + length)?
            {
                bail!(Index, "{length} elements from {given} don't fit axis {axis} of {shape}");
            }
            self.stepped(axis, start, length, 1)
        })
    }

    /// The tensor at one position of an axis, without that axis.
    #[track_caller]
    pub fn get(&self, axis: impl Axis, position: impl Into<Dim>) -> Tensor {
        let given = position.into();
        op("get", || {
            let axis = self.axis(axis)?;
            let position = existing(given, self.sizes()?[axis])?;
            Ok(self.stepped(axis, position, Dim::ONE, 1)?.squeeze(axis))
        })
    }

    /// Reverses the order of the elements along some axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Tensor {
        op("flip", || {
            let shape = self.sizes()?;
            let reverse = |view: Tensor, &axis: &usize| view.stepped(axis, shape[axis] - 1, shape[axis], -1);
            axes_of(&axes, shape.len())?.iter().try_fold(self.clone(), reverse)
        })
    }
}
