//! Primitives that put tensors together along an axis.

use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::{Spec, same_sizes};
use crate::{Dim, Result, Tensor};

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

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let mut start = Dim::ZERO;
        for input in 0..linear.inputs.len() {
            let length = linear.inputs[input].dim(self.axis);
            linear.give(input, || cotangent.narrow(self.axis, start, length));
            start = start + length;
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(Concat { axis: self.axis + 1 })
    }
}

/// The first input, with element `i` of the second at `start + i * step` along `axis`, which is in range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SliceUpdate {
    pub axis: usize,
    pub start: Dim,
    pub step: isize,
}

impl Rules for SliceUpdate {
    fn name(&self) -> &'static str {
        "slice_update"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let replaced =
            cotangent.stepped(self.axis, self.start, linear.inputs[1].dim(self.axis), self.step)?;
        let zeros = linear.zeros(1);
        linear.give(1, || replaced);
        linear.give(0, || Tensor::apply(*self, &[cotangent, &zeros]).unwrap_or_else(Tensor::from));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(SliceUpdate { axis: self.axis + 1, ..*self })
    }
}
