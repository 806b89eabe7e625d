//! Layers and training as a user sees them.

extern crate tallow_core as tallow;

mod layers;
#[cfg(feature = "mpi")]
#[allow(dead_code, reason = "the tests of tallow-core use the rest")]
#[path = "../../../tallow-core/tests/core/support/ranks.rs"]
mod ranks;
mod training;
