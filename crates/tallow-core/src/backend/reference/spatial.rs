//! Convolution and pooling, an element at a time.

use crate::Result;
use crate::array::Array;
use crate::backend::Kernel;
use crate::primitive::spatial::Spatial;
use crate::scalar::Scalar;

pub(super) fn element(spatial: &Spatial, _: &Kernel, _: &[Array], _: &[usize]) -> Result<Scalar> {
    match *spatial {}
}
