//! The public ops. Each checks and normalises its arguments, then composes primitives.

mod activation;
mod attention;
mod create;
mod index;
mod logic;
mod math;
mod normalize;
mod operand;
mod operators;
mod product;
mod reduce;
mod shape;
pub mod spatial;
mod storage;
mod update;

pub use attention::AttentionOptions;
pub use index::{Ellipsis, Index, NewAxis};
pub use operand::{Number, Operand};
pub use storage::{mark_as_weight, tensor_from_shared};
