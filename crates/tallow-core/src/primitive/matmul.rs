//! The matrix product.

use super::rules::not_linear;
use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Result, Tensor};

/// `[batch.., m, k]` by `[batch.., k, n]`, or by one `[k, n]` matrix that the whole batch shares.
///
/// The shared form is a linear layer. Keeping it apart from broadcasting makes it one large product. The
/// second input may be of a half type when the first is `f32`.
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

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (a, b) = (&at.inputs[0], &at.inputs[1]);
        Ok(Tangents::sum([at.term(0, |t| t.matmul(b)), at.term(1, |t| a.matmul(t))]))
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let (a, b) = (&linear.inputs[0], &linear.inputs[1]);
        match (linear.is_linear(0), linear.is_linear(1)) {
            (true, false) => linear.give(0, || cotangent.matmul(&b.t())),
            // Shared matrices are mostly transposed weights, and this order gives the weight's own layout.
            (false, true) if b.rank() == 2 => {
                linear.give(1, || cotangent.flatten(..-1).t().matmul(&a.flatten(..-1)).cast(b.dtype()).t())
            }
            (false, true) => linear.give(1, || a.t().matmul(cotangent).cast(b.dtype())),
            _ => return not_linear(self.name()),
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let (a, b) = (batch.spread(0), &batch.inputs[1]);
        match (batch.is_batched[1], b.rank()) {
            (false, 2) => Tensor::apply(Matmul, &[&a, b]),
            (true, 3) => {
                let rows = &a.sizes()?[1..a.rank() - 1];
                Ok(Tensor::apply(Matmul, &[&a.flatten(1..a.rank() - 1), b])?.unflatten(1, rows))
            }
            _ => batch.through(Matmul),
        }
    }
}
