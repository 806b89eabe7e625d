//! The discrete Fourier transform.

use tallow_kernels::pool;
use tallow_numerics::Fourier;

use super::{Batch, MultiRules, Tangents, Transposition};
use crate::array::Array;
use crate::backend::dense_copy;
use crate::shape::Spec;
use crate::{Result, Tensor, c64};

/// About how many elements one thread transforms at a time.
const TASK_ELEMENTS: usize = 8 << 10;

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
        let (x, length) = (dense_copy(inputs[0].array()?)?, inputs[0].dim(-1).size()?);
        let result = Array::build(x.dtype, x.shape(), |out: &mut [c64]| {
            let (plan, rows) = (Fourier::new(length, self.inverse), x.as_dense().unwrap_or_default());
            pool::for_each_chunk(out, TASK_ELEMENTS.next_multiple_of(length), |start, out| {
                out.copy_from_slice(&rows[start..][..out.len()]);
                plan.apply(out);
            });
        })?;
        Ok(vec![Tensor::computed(result, inputs[0].device())])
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
