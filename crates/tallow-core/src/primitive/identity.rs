//! Primitives that keep their first input's values and say something about them.

use super::{Batch, Rules, Tangents, Transposition};
use crate::shape::Spec;
use crate::{Device, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Identity {
    /// A new node for the same value, such as a tracer.
    Alias,
    Transfer(Device),
    /// Lays the elements out in row-major order.
    Contiguous,
    /// Says that the values are a model's weights, worth keeping in a packed form.
    Weight,
    StopGradient,
    /// Waits for its other inputs, and keeps what is computed from it apart from what is computed from its input.
    Barrier,
}

impl Rules for Identity {
    fn name(&self) -> &'static str {
        match self {
            Self::Alias => "alias",
            Self::Transfer(_) => "transfer",
            Self::Contiguous => "contiguous",
            Self::Weight => "weight",
            Self::StopGradient => "stop_gradient",
            Self::Barrier => "barrier",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        Ok(match *self {
            Self::StopGradient => None,
            Self::Transfer(device) => at.term(0, |tangent| tangent.to_device(device)),
            _ => at.tangents[0].clone(),
        })
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let device = linear.inputs[0].device();
        linear.give(0, || {
            if let Self::Transfer(_) = self { cotangent.to_device(device) } else { cotangent.clone() }
        });
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
