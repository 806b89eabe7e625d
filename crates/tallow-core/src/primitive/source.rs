//! Primitives with no inputs.

use super::{Batch, Rules, Tangents};
use crate::scalar::Scalar;
use crate::shape::{Shape, Spec};
use crate::{DType, Dim, Result, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    /// One element, given by its bytes, repeated.
    Fill { element: [u8; 8], dtype: DType, shape: Shape },
    /// The `i64` values from 0 up to a length.
    Iota(Dim),
    /// A size as an `i64` scalar.
    Size(Dim),
}

impl Source {
    pub fn fill(value: Scalar, dtype: DType, shape: &Shape) -> Result<Tensor> {
        Tensor::apply(Source::Fill { element: value.to_bytes(dtype), dtype, shape: shape.clone() }, &[])
    }
}

impl Rules for Source {
    fn name(&self) -> &'static str {
        match self {
            Self::Fill { .. } => "fill",
            Self::Iota(_) => "iota",
            Self::Size(_) => "size",
        }
    }

    fn infer(&self, _: &[&Spec]) -> Result<Spec> {
        let (shape, dtype) = match self {
            Self::Fill { dtype, shape, .. } => (shape.clone(), *dtype),
            Self::Iota(length) => (Shape::from_iter([*length]), DType::I64),
            Self::Size(size) => size.checked().map(|_| (Shape::default(), DType::I64))?,
        };
        shape.validate()?;
        Ok(Spec { shape, dtype })
    }

    fn jvp(&self, _: &Tangents) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        Ok(Tensor::apply(self.clone(), &[])?.repeated_in_front(batch.size))
    }
}
