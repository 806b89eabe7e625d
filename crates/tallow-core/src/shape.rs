//! Shapes, and the arguments that convert to them.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::sealed::Sealed;
use crate::tuples::for_each_tuple;
use crate::{DType, Dim, Result};

/// The most axes that a tensor can have.
pub(crate) const MAX_RANK: usize = 64;

/// The most elements that a tensor can have, views included. It keeps byte counts far from overflow.
const MAX_ELEMENTS: i128 = 1 << 56;

/// The size of each axis.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) PerAxis<Dim>);

/// All that is known of a tensor before it is computed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Shape {
    pub(crate) fn count(&self) -> Dim {
        self.iter().copied().product()
    }

    /// The number of elements if no size is named. Unlike reading a named size, this ties no trace to a value.
    #[inline]
    pub(crate) fn literal_count(&self) -> Option<i64> {
        self.iter().try_fold(1i64, |count, size| Some(count.saturating_mul(size.literal()?)))
    }

    #[inline(always)]
    pub(crate) fn sizes(&self) -> Result<PerAxis<usize>> {
        Ok(match self[..] {
            [] => PerAxis::from_slice(&[]),
            [a] => PerAxis::from_slice(&[a.size()?]),
            [a, b] => PerAxis::from_slice(&[a.size()?, b.size()?]),
            _ => return self.many_sizes(),
        })
    }

    fn many_sizes(&self) -> Result<PerAxis<usize>> {
        let mut sizes = PerAxis::new();
        for dim in self.iter() {
            sizes.push(dim.size()?);
        }
        Ok(sizes)
    }

    /// This shape with another size on one axis.
    pub(crate) fn with(&self, axis: usize, size: Dim) -> Shape {
        let mut shape = self.clone();
        shape[axis] = size;
        shape
    }

    /// Refuses shapes that no tensor can have.
    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(self.len() <= MAX_RANK, Shape, "{} axes are more than the limit of {MAX_RANK}", self.len());
        let mut count = 1i128;
        for &size in self.iter() {
            ensure!(!size.is_below(Dim::ZERO)?, Shape, "the shape {self} has a negative size");
            count *= i128::from(size.literal().unwrap_or(1).max(1));
            ensure!(count <= MAX_ELEMENTS, Shape, "the shape {self} has too many elements");
        }
        Ok(())
    }

    /// The shape that both broadcast to.
    pub(crate) fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (long, short) = if self.len() >= other.len() { (self, other) } else { (other, self) };
        let mut shape = long.clone();
        for (size, &new) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *size == Dim::ONE {
                *size = new;
            } else if new != Dim::ONE && !size.equals(new)? {
                bail!(Shape, "{self} and {other} don't broadcast: sizes {size} and {new} differ");
            }
        }
        Ok(shape)
    }
}

/// Whether two lists of sizes have the same values.
pub(crate) fn same_sizes(a: &[Dim], b: &[Dim]) -> Result<bool> {
    if a == b || a.len() != b.len() {
        return Ok(a == b);
    }
    a.iter().zip(b).try_fold(true, |same, (a, b)| Ok(same && a.equals(*b)?))
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self(PerAxis::from_slice(self))
    }
}

impl Deref for Shape {
    type Target = [Dim];

    #[inline]
    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [Dim] {
        &mut self.0
    }
}

impl FromIterator<Dim> for Shape {
    fn from_iter<I: IntoIterator<Item = Dim>>(sizes: I) -> Self {
        Self(sizes.into_iter().collect())
    }
}

impl From<&[Dim]> for Shape {
    fn from(sizes: &[Dim]) -> Self {
        Self(PerAxis::from_slice(sizes))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A shape argument: an array, slice or vector of integers or [`Dim`]s, or a tuple that mixes them.
/// `()` is the shape of a scalar.
pub trait IntoShape {
    #[doc(hidden)]
    fn into_shape(self, _: Sealed) -> Shape;
}

/// Converts a shape argument, surfacing any error that its sizes carry.
pub(crate) fn shape_of(shape: impl IntoShape) -> Result<Shape> {
    let shape = shape.into_shape(Sealed);
    shape.iter().try_for_each(|size| size.checked().map(drop))?;
    Ok(shape)
}

macro_rules! list_shapes {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<$($generics)*> IntoShape for $list {
            fn into_shape(self, _: Sealed) -> Shape {
                self.iter().map(|&size| size.into()).collect()
            }
        }
    )*};
}

list_shapes! {
    [T: Into<Dim> + Copy, const N: usize] [T; N];
    [T: Into<Dim> + Copy, const N: usize] &[T; N];
    [T: Into<Dim> + Copy] &[T];
    [T: Into<Dim> + Copy] Vec<T>;
    [T: Into<Dim> + Copy] &Vec<T>;
    [] Shape;
    [] &Shape;
}

macro_rules! tuple_shape {
    ($($T:ident $index:tt),*) => {
        impl<$($T: Into<Dim>),*> IntoShape for ($($T,)*) {
            fn into_shape(self, _: Sealed) -> Shape {
                Shape::from_iter([$(self.$index.into()),*])
            }
        }
    };
}

tuple_shape!();
for_each_tuple!(tuple_shape);
