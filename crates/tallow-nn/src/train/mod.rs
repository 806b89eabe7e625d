//! A training step, checkpoints, and a loop around both. Each can be used without the next.

#[cfg(feature = "io")]
mod checkpoint;
#[cfg(feature = "train")]
mod curves;
#[cfg(feature = "train")]
mod folder;
#[cfg(feature = "train")]
mod log;
mod metrics;
#[cfg(feature = "train")]
mod progress;
#[cfg(feature = "train")]
mod ranks;
mod state;
#[cfg(feature = "train")]
mod trainer;

#[cfg(feature = "io")]
pub use checkpoint::{load_checkpoint, save_checkpoint};
pub use metrics::{Metrics, Scores, accuracy};
pub use state::TrainState;
#[cfg(feature = "train")]
pub use trainer::Trainer;
