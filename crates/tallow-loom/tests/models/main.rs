//! Tallow's two protocols between threads, run by loom in each order that the threads and the memory model allow.
//!
//! Each module includes the product's own source file, beside a `sync` that gives it loom's primitives. Loom fails
//! a test on a deadlock, and on two uses of a cell that nothing orders.

#![allow(unsafe_code)]

mod eval;
mod pool;

/// Runs every schedule in which threads are interrupted at most this many times, or `LOOM_MAX_PREEMPTIONS`.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}
