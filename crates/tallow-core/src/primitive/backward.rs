//! The fast backward pass of a fused primitive.

use super::{Batch, Fused, MultiRules, Rules, Tangents};
use crate::shape::Spec;
use crate::transform::flat;
use crate::{Result, Tensor};

/// Takes the fused primitive's inputs, its output and that output's cotangent. Gives the cotangents of the
/// wanted inputs, in order.
///
/// It is defined as reverse mode over the decomposition, and higher derivatives go through that definition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backward {
    pub of: Fused,
    /// Bit `i` is set if input `i` needs a cotangent.
    wanted: u8,
}

impl Backward {
    pub fn new(of: Fused, wanted: &[bool]) -> Backward {
        Backward { of, wanted: wanted.iter().rev().fold(0, |bits, &wanted| bits << 1 | u8::from(wanted)) }
    }

    pub fn wants(&self, input: usize) -> bool {
        self.wanted >> input & 1 == 1
    }

    /// The wanted cotangents. A rotation needs no kernel for them, since its transpose is the opposite one.
    pub(super) fn apply(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        match (self.of, inputs) {
            (Fused::Rotate { .. }, &[_, cos, sin, _, cotangent]) if self.wanted == 1 => {
                Ok(vec![Tensor::apply(self.of, &[cotangent, cos, &-sin])?])
            }
            (Fused::Rotate { .. }, _) => self.define(&inputs.iter().copied().cloned().collect::<Vec<_>>()),
            _ => Tensor::apply_several(self, inputs),
        }
    }
}

impl MultiRules for Backward {
    fn name(&self) -> &'static str {
        match self.of {
            Fused::Softmax => "softmax_backward",
            Fused::LogSoftmax => "log_softmax_backward",
            Fused::LayerNorm { .. } => "layer_norm_backward",
            Fused::RmsNorm { .. } => "rms_norm_backward",
            Fused::Rotate { .. } => self.of.name(),
            Fused::Attention(_) => "attention_backward",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>> {
        Ok((0..inputs.len() - 2)
            .filter(|&input| self.wants(input))
            .map(|input| inputs[input].clone())
            .collect())
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (primals, cotangent) = (&inputs[..inputs.len() - 2], inputs[inputs.len() - 1].clone());
        let wanted: Vec<_> = (0..primals.len()).map(|input| self.wants(input)).collect();
        let cotangents =
            flat::vjp(|inputs| Ok(vec![self.of.decompose(inputs)]), primals, &wanted, &[Some(cotangent)])?;
        let all = cotangents.into_iter().zip(primals).zip(wanted).filter(|(_, wanted)| *wanted);
        Ok(all.map(|((cotangent, primal), _)| cotangent.unwrap_or_else(|| primal.zeros_like())).collect())
    }

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        flat::jvp(|inputs| self.define(inputs), at.inputs, at.tangents)
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>> {
        // The kernel would sum a parameter's cotangent over the examples.
        let is_norm = matches!(self.of, Fused::LayerNorm { .. } | Fused::RmsNorm { .. });
        match self.of.batched_inputs(batch).filter(|_| !is_norm || self.wanted == 1) {
            Some(inputs) => Tensor::apply_several(*self, &inputs.iter().collect::<Vec<_>>()),
            None => flat::vmap(|inputs| self.define(inputs), batch),
        }
    }
}
