//! The features that speech models take, as tensor ops.

mod filters;
mod log_mel;
mod stft;

pub use log_mel::LogMel;
pub use stft::Stft;
