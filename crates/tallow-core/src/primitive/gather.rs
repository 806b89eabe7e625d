//! Primitives that copy chosen elements into a new array.

use super::Rules;
use crate::error::{bail, ensure};
use crate::shape::{Spec, same_sizes};
use crate::{Dim, Result};

/// `out[.., i, ..] = x[.., indices[.., i, ..], ..]`, where `x` and `indices` differ in size only on `axis`.
///
/// Looking up whole rows is this with broadcast indices, which back ends see in the strides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gather {
    pub axis: usize,
}

impl Gather {
    /// The position that `index` means on an axis of `size`. Negative indices count from the end.
    #[inline]
    pub fn position(self, index: i128, size: usize) -> Result<usize> {
        let position = if index < 0 { index + size as i128 } else { index };
        if !(0..size as i128).contains(&position) {
            bail!(Index, "index {index} is out of range for axis {} of size {size}", self.axis);
        }
        Ok(position as usize)
    }
}

impl Rules for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (x, indices) = (inputs[0], inputs[1]);
        ensure!(indices.dtype.is_integer(), DType, "indices must be integers, not {}", indices.dtype);
        Ok(Spec { shape: indices.shape.clone(), dtype: x.dtype })
    }
}

/// Joins inputs of one dtype along an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Concat {
    pub axis: usize,
}

impl Rules for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (axis, first) = (self.axis, &inputs[0].shape);
        let mut total = Dim::ZERO;
        for Spec { shape, .. } in inputs {
            let fits = shape.len() == first.len() && same_sizes(&shape.with(axis, first[axis]), first)?;
            ensure!(fits, Shape, "{first} and {shape} differ on an axis other than {axis}");
            total = total + shape[axis];
        }
        let shape = first.with(axis, total);
        shape.validate()?;
        Ok(Spec { shape, dtype: inputs[0].dtype })
    }
}
