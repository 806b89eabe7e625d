//! Tallow's GPU kernels: strided arrays in, strided arrays out.
//!
//! Each kind of step (`steps`) is written once, in a small typed language (`language`) that prints as WGSL or as
//! CUDA C. Sizes and strides are parameters of a launch (`launch`), so a kernel is compiled for its operations
//! and dtypes alone. A [`Gpu`] (`device`) pools memory and gathers launches into batches, which a `driver` runs.

// Each driver needs its own parts of the language and of the device.
#![cfg_attr(not(all(feature = "wgpu", feature = "cuda")), allow(dead_code, unused_imports))]

mod array;
mod device;
mod driver;
mod language;
mod launch;
#[cfg(all(test, feature = "cuda"))]
#[path = "../tests/support/skipping.rs"]
mod skipping;
mod steps;

use std::fmt;

pub use array::{Array, DType, Source};
pub use device::{Api, Counters, Gpu, Info, Limits, Memory, batch};
#[cfg(feature = "cuda")]
pub use driver::Rehearsal;
pub use language::Math;
pub use steps::*;

/// Why a GPU didn't do what it was asked.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The device can't do this, which is named by a phrase such as `f64 arithmetic`. The processor can.
    Unsupported(String),
    /// There is no such driver or device.
    Missing(String),
    /// The device's memory is full.
    OutOfMemory(String),
    /// The driver failed.
    Driver(String),
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(what) => write!(f, "no support for {what}"),
            Self::Missing(cause) | Self::OutOfMemory(cause) | Self::Driver(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}
