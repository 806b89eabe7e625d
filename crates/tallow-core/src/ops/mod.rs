//! The public ops. Each checks and normalises its arguments, then composes primitives.

mod activation;
mod advanced_index;
mod arrange;
mod attention;
mod collective;
mod complex;
mod contract;
mod create;
mod diagonal;
mod einsum;
mod fourier;
mod grids;
mod index;
mod linalg;
mod logic;
mod math;
mod norm;
mod normalize;
mod operand;
mod operators;
mod product;
mod random;
mod reduce;
mod scan;
mod shape;
mod sort;
mod spatial;
mod storage;
mod take;
mod update;

pub use arrange::PadMode;
pub use attention::AttentionOptions;
pub use index::{Ellipsis, Index, NewAxis};
pub use linalg::Triangle;
pub use norm::MatrixNorm;
pub(crate) use operand::Term;
pub use operand::{Number, Operand};
pub use random::{Key, uniform_after};
pub use spatial::{ConvOptions, ConvolveMode, Extents, Interpolation, PoolOptions};
pub use storage::{mark_as_weight, own_part, tensor_from_shared};

use crate::tensor::within;
use crate::{Result, Tensor};

/// Like [`op`](crate::tensor::op), for an op with several results. If it fails, each carries the error.
#[track_caller]
fn several<const N: usize>(name: &'static str, build: impl FnOnce() -> Result<[Tensor; N]>) -> [Tensor; N] {
    within(name, build).unwrap_or_else(|error| std::array::from_fn(|_| error.clone().into()))
}
