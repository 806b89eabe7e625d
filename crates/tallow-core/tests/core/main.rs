//! The tensor library as a user sees it, on every back end.

extern crate tallow_core as tallow;

mod collectives;
mod compiling;
mod devices;
mod errors;
mod evaluation;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod gpu;
mod known_faults;
mod linalg;
mod named_sizes;
mod op_errors;
mod printing;
mod processes;
mod programs;
mod properties;
mod quantized;
mod random;
mod spans;
mod spatial;
mod support;
mod table;
mod transforms;
mod trees;
