//! Primitives that slide a window over images and sequences, which are `[batch, channels, positions..]`.

mod conv;
mod pool;
mod trellis;

pub(crate) use conv::{Conv, Role};
pub(crate) use pool::{Pool, Pooling};
pub(crate) use trellis::Trellis;

use super::{Batch, Rules, Tangents, Transposition};
use crate::shape::Spec;
use crate::{Dim, Result, Tensor};

families! {
    /// The families that back ends run in their `spatial` modules.
    Spatial:
        Conv,
        Pool,
        Trellis;
    {
        fn name() -> &'static str;
        fn infer(inputs: &[&Spec]) -> Result<Spec>;
        fn jvp(at: &Tangents) -> Result<Option<Tensor>>;
        fn transpose(linear: &mut Transposition, cotangent: &Tensor) -> Result<()>;
        fn batch(batch: &Batch) -> Result<Tensor>;
    }
}

/// How a window moves along one axis: at output `o`, its tap `k` is on input
/// `o * stride + k * dilation - padding`. Taps outside the input count for nothing.
///
/// All three sizes are given, so a primitive and its transposes share one description.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slide {
    pub input: Dim,
    pub kernel: Dim,
    pub output: Dim,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. What comes after it shows only in `output`.
    pub padding: Dim,
}
