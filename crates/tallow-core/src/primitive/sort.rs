//! Primitives that order the last axis, with NaN above everything. They give positions, so sorted values are a
//! gather, and have its derivatives.

use super::{Batch, Rules, Tangents};
use crate::shape::Spec;
use crate::{DType, Dim, Result, Tensor};

/// The positions of the first `count` elements of each row in sorted order. Equal ones keep their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ArgSort {
    pub descending: bool,
    pub count: Dim,
}

/// For sorted rows `[batch.., n]` and values `[batch.., m]`, how many of the row come before each value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Search {
    /// Whether equal elements count as coming before.
    pub after_equals: bool,
}

impl Rules for ArgSort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(Spec { shape: inputs[0].shape.with(inputs[0].shape.len() - 1, self.count), dtype: DType::I64 })
    }

    fn jvp(&self, _: &Tangents) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}

impl Rules for Search {
    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(Spec { shape: inputs[1].shape.clone(), dtype: DType::I64 })
    }

    fn jvp(&self, _: &Tangents) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
