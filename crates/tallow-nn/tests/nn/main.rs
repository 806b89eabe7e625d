//! Layers and training as a user sees them.

extern crate tallow_core as tallow;

mod layers;
mod training;
