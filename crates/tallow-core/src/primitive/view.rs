//! Primitives that only rearrange elements, so that strides can usually express them without a copy.

use super::Rules;
use crate::error::ensure;
use crate::shape::{PerAxis, Shape, Spec};
use crate::{Dim, Result};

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
}
