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

pub use api::*;
pub use layers::sharding::has_sharded_layers;

/// Everything here is `tallow::nn`, and so promised to users. The rest of the crate serves the other Tallow crates.
pub mod api {
    pub use crate::audio::{LogMel, Stft};
    pub use crate::context::Context;
    pub use crate::init::Init;
    pub use crate::layers::*;
    pub use crate::lora::Lora;
    pub use crate::module::{Module, Sequential};
    pub use crate::shard::{Shard, Split};
    pub use crate::weights::Weights;
    pub use crate::{data, loss, optim, train};
}
