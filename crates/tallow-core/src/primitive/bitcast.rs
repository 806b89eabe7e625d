//! Reading the same bytes as another dtype.

use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Result, Tensor};

/// The bytes of each row as elements of another dtype. The input has at least one axis.
///
/// Between `c64` and pairs of `f32` this is linear, and it is all that rules know of complex numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bitcast(pub DType);

impl Rules for Bitcast {
    fn name(&self) -> &'static str {
        "bitcast"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (Spec { shape, dtype: from }, to) = (inputs[0], self.0);
        ensure!(to != DType::Bool, DType, "most bytes aren't a bool: compare with 0 instead");
        let bytes = shape[shape.len() - 1] * from.size();
        let count = bytes / to.size();
        ensure!(
            (count * to.size()).equals(bytes)?,
            Shape,
            "rows of {from}{shape} aren't whole {to} elements"
        );
        let shape = shape.with(shape.len() - 1, count);
        shape.validate()?;
        Ok(Spec { shape, dtype: to })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (from, to) = (at.inputs[0].dtype(), self.0);
        let is_linear = matches!((from, to), (DType::F32, DType::C64) | (DType::C64, DType::F32));
        ensure!(is_linear, Transform, "reading {from} as {to} has no derivative");
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let dtype = linear.inputs[0].dtype();
        linear.give(0, || cotangent.view(dtype));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
