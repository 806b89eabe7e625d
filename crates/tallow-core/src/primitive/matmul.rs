//! The matrix product.

use super::Rules;
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Result};

/// `[batch.., m, k]` by `[batch.., k, n]`, or by one `[k, n]` matrix that the whole batch shares.
///
/// The shared form is a linear layer. Keeping it apart from broadcasting makes it one large product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Matmul;

impl Rules for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (Spec { shape: a, dtype }, b) = (inputs[0], &inputs[1].shape);
        ensure!(*dtype != DType::Bool, DType, "not defined for bool");
        let shape = a.with(a.len() - 1, b[b.len() - 1]);
        shape.validate()?;
        Ok(Spec { shape, dtype: *dtype })
    }
}
