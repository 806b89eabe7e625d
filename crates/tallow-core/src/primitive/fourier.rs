//! The discrete Fourier transform.

use super::{Batch, MultiRules, Tangents, Transposition};
use crate::backend::transform;
use crate::shape::Spec;
use crate::{Result, Tensor};

/// The transform of each row of a complex tensor. Neither direction divides by the length, so each is the
/// other's transpose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fft {
    pub inverse: bool,
}

impl Fft {
    pub fn of(self, x: &Tensor) -> Result<Tensor> {
        Ok(Tensor::apply_several(self, &[x])?.remove(0))
    }
}

impl MultiRules for Fft {
    fn name(&self) -> &'static str {
        if self.inverse { "ifft" } else { "fft" }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone()])
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::computed(transform(*self, inputs[0].array()?)?, inputs[0].device())])
    }

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(self.of(&at.or_zeros(0))?)])
    }

    fn transpose(&self, linear: &mut Transposition, cotangents: &[Option<Tensor>]) -> Result<()> {
        if let [Some(cotangent)] = cotangents {
            let transposed = Fft { inverse: !self.inverse }.of(cotangent)?;
            linear.give(0, || transposed);
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>> {
        batch.through_several(*self)
    }
}
