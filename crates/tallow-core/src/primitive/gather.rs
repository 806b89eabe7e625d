//! Primitives that read or write elements by index.

use super::{Batch, Rules, Tangents, Transposition};
use crate::error::{bail, ensure};
use crate::shape::Spec;
use crate::{DType, Result, Tensor};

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

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let so_far = linear.take(0).unwrap_or_else(|| linear.zeros(0));
        let scatter = Scatter { axis: self.axis, accumulates: true };
        let sum = Tensor::apply(scatter, &[&so_far, &linear.inputs[1], cotangent])?;
        linear.give(0, || sum);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let (x, indices) = (&batch.inputs[0], &batch.inputs[1]);
        if batch.is_batched[0] {
            return batch.through(Gather { axis: self.axis + 1 });
        }
        // One longer lookup, since a broadcast table would get a whole gradient for each example.
        let (axis, count) = (self.axis, indices.dim(self.axis + 1));
        let picked = Tensor::apply(*self, &[x, &indices.moveaxis(0, axis).flatten(axis..=axis + 1)])?;
        Ok(picked.unflatten(axis, [batch.size, count]).moveaxis(axis, 0))
    }
}

/// The first input, with `out[.., indices[.., i, ..], ..] = values[.., i, ..]`. The indices and values, its
/// other inputs, have one shape. Of values with the same index the last stays, unless they accumulate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scatter {
    pub axis: usize,
    /// Whether values are added to what is there.
    pub accumulates: bool,
}

impl Scatter {
    /// What reads the elements that this writes.
    pub fn gather(self) -> Gather {
        Gather { axis: self.axis }
    }
}

impl Rules for Scatter {
    fn name(&self) -> &'static str {
        if self.accumulates { "scatter_add" } else { "scatter" }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        self.gather().infer(inputs)?;
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let (indices, axis) = (&linear.inputs[1], self.axis);
        let written = Tensor::apply(self.gather(), &[cotangent, indices])?;
        if self.accumulates {
            linear.give(2, || written);
            linear.give(0, || cotangent.clone());
            return Ok(());
        }
        // Scattering the values' own positions shows which of them were not overwritten.
        let positions = Tensor::arange(indices.dim(axis)).along(axis, indices.rank())?;
        let survivors =
            Tensor::zeros(cotangent.sizes()?, DType::I64).put_along_axis(indices, &positions, axis);
        linear.give(2, || survivors.take_along_axis(indices, axis).eq(&positions).select(written, 0));
        linear.give(0, || cotangent.put_along_axis(indices, 0, axis));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(Scatter { axis: self.axis + 1, ..*self })
    }
}
