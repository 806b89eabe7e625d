//! Convolution and pooling.

use crate::Result;
use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::primitive::spatial::Spatial;

pub(super) fn run(spatial: &Spatial, _: &Kernel, _: &mut Inputs) -> Result<Array> {
    match *spatial {}
}
