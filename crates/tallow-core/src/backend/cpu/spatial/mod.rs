//! Convolution and pooling.

use crate::Result;
use crate::array::Array;
use crate::backend::reference::Reference;
use crate::backend::{Backend, Inputs, Kernel};
use crate::primitive::spatial::Spatial;

pub(super) fn run(_: &Spatial, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    Reference.run(kernel, inputs)
}
