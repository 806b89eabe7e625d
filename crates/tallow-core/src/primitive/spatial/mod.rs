//! Primitives that slide a window over images and sequences.

use super::{Batch, Rules, Tangents};
use crate::shape::Spec;
use crate::{Result, Tensor};

#[derive(Clone, Debug)]
pub(crate) enum Spatial {}

impl Rules for Spatial {
    fn name(&self) -> &'static str {
        match *self {}
    }

    fn infer(&self, _: &[&Spec]) -> Result<Spec> {
        match *self {}
    }

    fn jvp(&self, _: &Tangents) -> Result<Option<Tensor>> {
        match *self {}
    }

    fn batch(&self, _: &Batch) -> Result<Tensor> {
        match *self {}
    }
}
