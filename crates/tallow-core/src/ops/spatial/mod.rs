//! Convolution, pooling and resampling. Images and sequences are `[batch, channels, positions..]`.

mod conv;
mod ctc;
mod deform;
mod embedding;
mod interpolate;
mod patches;
mod pool;
mod window;

pub use conv::{ConvOptions, ConvolveMode};
pub use interpolate::Interpolation;
pub use pool::PoolOptions;
pub use window::Extents;
