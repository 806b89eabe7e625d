//! Primitives that keep their input's values and say something about them.

use super::Rules;
use crate::Result;
use crate::shape::Spec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Identity {
    /// Moves to the node's device.
    Transfer,
    /// Lays the elements out in row-major order.
    Contiguous,
    /// Says that the values are a model's weights, worth keeping in a packed form.
    Weight,
}

impl Rules for Identity {
    fn name(&self) -> &'static str {
        match self {
            Self::Transfer => "transfer",
            Self::Contiguous => "contiguous",
            Self::Weight => "weight",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(inputs[0].clone())
    }
}
