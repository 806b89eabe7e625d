//! Layers, and the weights that they are built from.

#![forbid(unsafe_code)]

// `#[derive(Tree)]` names the crate that users depend on.
extern crate tallow_core as tallow;

mod audio;
mod buckets;
mod checks;
mod context;
mod init;
mod labels;
mod layers;
mod lora;
mod module;
mod precision;
mod shard;
mod weights;

pub mod data;
pub mod loss;
pub mod optim;
pub mod train;

pub use audio::{LogMel, Stft};
pub use context::Context;
pub use init::Init;
pub use layers::*;
pub use lora::Lora;
pub use module::{Module, Sequential};
pub use shard::{Shard, Split};
pub use weights::Weights;
