//! Primitives that only rearrange elements, so that strides can usually express them without a copy.

use super::{Batch, Rules, SliceUpdate, Tangents, Transposition};
use crate::axes::inverse_order;
use crate::error::ensure;
use crate::per_axis::PerAxis;
use crate::shape::{Shape, Spec};
use crate::{Dim, Result, Tensor, keep};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum View {
    Reshape(Shape),
    /// Axis `i` of the result is axis `order[i]` of the input.
    Permute(PerAxis<usize>),
    Broadcast(Shape),
    /// Element `i` along `axis` is the input's `start + i * step`, which the op has kept in range.
    Slice {
        axis: usize,
        start: Dim,
        length: Dim,
        step: isize,
    },
    /// Sliding windows along `axis`, with the position in a window as a new last axis.
    Windows {
        axis: usize,
        size: Dim,
        step: usize,
    },
}

impl Rules for View {
    fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Broadcast(_) => "broadcast",
            Self::Slice { .. } => "slice",
            Self::Windows { .. } => "windows",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let input = &inputs[0].shape;
        let shape = match self {
            Self::Reshape(shape) => {
                shape.validate()?;
                let (from, to) = (input.count(), shape.count());
                ensure!(from.equals(to)?, Shape, "{input} has {from} elements, but {shape} has {to}");
                shape.clone()
            }
            Self::Permute(order) => {
                ensure!(order.len() == input.len(), Shape, "the order {order:?} doesn't cover {input}");
                order.iter().map(|&axis| input[axis]).collect()
            }
            Self::Broadcast(shape) => {
                shape.validate()?;
                let mut fits = input.len() <= shape.len();
                for (&from, &to) in input.iter().rev().zip(shape.iter().rev()) {
                    fits = fits && (from == Dim::ONE || from.equals(to)?);
                }
                ensure!(fits, Shape, "{input} doesn't broadcast to {shape}");
                shape.clone()
            }
            Self::Slice { axis, length, .. } => input.with(*axis, length.checked()?),
            Self::Windows { axis, size, step } => {
                let length = input[*axis];
                ensure!(
                    !length.is_below(*size)?,
                    Shape,
                    "a window of {size} doesn't fit axis {axis} of {input}"
                );
                let mut shape = input.with(*axis, (length - *size) / *step + 1);
                shape.0.push(*size);
                shape.validate()?;
                shape
            }
        };
        Ok(Spec { shape, dtype: inputs[0].dtype })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(self.clone())
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let input = linear.inputs[0].sizes()?;
        let result = match *self {
            Self::Reshape(_) => cotangent.reshaped(input.clone())?,
            Self::Permute(ref order) => cotangent.permuted(inverse_order(order))?,
            Self::Broadcast(ref shape) => {
                let added = shape.len() - input.len();
                let is_repeated = |&axis: &usize| {
                    axis < added || (input[axis - added] == Dim::ONE && shape[axis] != Dim::ONE)
                };
                let repeated: Vec<_> = (0..shape.len()).filter(is_repeated).collect();
                if repeated.is_empty() { cotangent.clone() } else { cotangent.sum(keep(repeated)) }
                    .reshaped(input.clone())?
            }
            Self::Slice { axis, start, length, step } => {
                let (base, values) = match linear.take(0) {
                    Some(so_far) => (so_far.clone(), so_far.stepped(axis, start, length, step)? + cotangent),
                    None => (linear.zeros(0), cotangent.clone()),
                };
                Tensor::apply(SliceUpdate { axis, start, step }, &[&base, &values])?
            }
            Self::Windows { axis, size, step } => {
                let sources = Tensor::arange(cotangent.dim(axis)).unsqueeze(1) * step + Tensor::arange(size);
                let values = cotangent.moveaxis(-1, axis + 1).flatten(axis..=axis + 1);
                linear.take_or_zeros(0).index_add(&sources.flatten(..), &values, axis)
            }
        };
        linear.give(0, || result);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let x = &batch.inputs[0];
        let with_batch = |shape: &[Dim]| [&[batch.size], shape].concat();
        match *self {
            Self::Reshape(ref shape) => x.reshaped(with_batch(shape)[..].into()),
            Self::Permute(ref order) => {
                x.permuted([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect())
            }
            Self::Broadcast(ref shape) => {
                let example = &x.sizes()?[1..];
                let aligned = [&vec![Dim::ONE; shape.len() - example.len()][..], example].concat();
                Ok(x.reshaped(with_batch(&aligned)[..].into())?.broadcast_to(with_batch(shape)))
            }
            Self::Slice { axis, start, length, step } => x.stepped(axis + 1, start, length, step),
            Self::Windows { axis, size, step } => batch.through(Self::Windows { axis: axis + 1, size, step }),
        }
    }
}
