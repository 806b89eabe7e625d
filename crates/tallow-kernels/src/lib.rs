//! Tallow's CPU kernels and thread pool: slices in, slices out.
//!
//! Every kernel is written once over a small vector trait and compiled for each instruction set; the
//! best one that the processor has is chosen at run time. Public functions are safe, and panic when
//! sizes disagree or a view leaves its slice. Results never depend on timing or on the thread count.
//!
//! This crate is a part of `tallow` and promises no stable interface of its own.

#![allow(unsafe_code)]

pub mod attention;
pub mod chain;
pub mod conv;
pub mod convert;
pub mod gemm;
pub mod map;
pub mod pool;
pub mod pooling;
pub mod qgemm;
pub mod quant;
pub mod reduce;
pub mod rows;
pub mod window;

mod block;
mod math;
mod memory;
mod simd;
mod slab;
#[cfg(test)]
mod tests;
mod tile;

pub use memory::with_scratch;

/// The instruction set in use, by the name that `TALLOW_ISA` takes.
pub fn isa() -> &'static str {
    simd::Isa::current().name()
}

/// Reports a bad `TALLOW_ISA` or `TALLOW_THREADS`, which the kernels themselves ignore.
pub fn check_environment() -> Result<(), String> {
    simd::Isa::requested()?;
    pool::requested_threads()?;
    Ok(())
}

/// An environment variable without surrounding blanks. An empty one counts as unset.
fn setting(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}
