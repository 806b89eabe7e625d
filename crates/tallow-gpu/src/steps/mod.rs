//! The steps that a [`Gpu`](crate::Gpu) runs, a family to a file. Each is a method that only queues its launches.
//!
//! Inputs may have any layout. A result is a new array, row-major unless its step says otherwise.

mod attention;
mod conv;
mod fold;
mod formula;
mod index;
mod matmul;
mod pool;
mod product;
mod quantized;
mod random;
mod reduce;
mod rows;
pub(crate) mod scalar;
mod scan;
mod sort;
mod team;
mod tile;
mod window;

pub use attention::Attention;
pub use conv::Role;
pub use formula::{Formula, Operation};
pub use index::Rule;
pub use matmul::Stage;
pub use pool::Pooling;
pub use reduce::Reduction;
pub use rows::Rowwise;
pub use scalar::{Binary, Unary};
pub use window::Slide;
