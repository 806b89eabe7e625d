//! Layers, and the weights that they are built from.

#![forbid(unsafe_code)]

// `#[derive(Tree)]` names the crate that users depend on.
extern crate tallow_core as tallow;

mod layers;
mod weights;

pub mod data;
pub mod optim;
pub mod train;

pub use layers::{Embedding, LayerNorm, Linear, RmsNorm};
pub use weights::Weights;
