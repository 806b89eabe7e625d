//! The native part of Tallow's Ruby gem.
//!
//! Every function is a row of a table (`functions`), from which Ruby defines its methods and writes their
//! signatures. All of them come in through one door (`table`), where arguments and results are converted
//! (`convert`) and failures become exceptions (`failure`). Long work runs on another thread (`offload`).
//!
//! No Ruby object is kept beyond the call that was given it, so the garbage collector has nothing to mark.

#![expect(missing_docs, reason = "magnus writes the one public function")]

mod convert;
mod failure;
mod functions;
#[cfg(target_os = "linux")]
mod huge_pages;
mod offload;
mod table;
mod vm;

use magnus::prelude::*;
use magnus::{Error, Ruby, TypedData, function};

/// Tokenizers make many small allocations, which Ruby's crowded heap serves a tenth more slowly than a Rust program's.
/// Large tensors' memory comes straight from the system either way.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[magnus::init(name = "tallow")]
fn init(ruby: &Ruby) -> Result<(), Error> {
    #[cfg(target_os = "linux")]
    huge_pages::allow_where_asked_for();
    let tallow = ruby.define_module("Tallow")?;
    let native = tallow.define_module("Native")?;
    tallow.define_class("Tensor", ruby.class_object())?;
    native.define_class("Handle", ruby.class_object())?;
    // Each is looked up under a lock on first use, when Ruby could switch to a thread that wants it too.
    convert::RubyTensor::class(ruby);
    convert::Handle::class(ruby);
    native.define_singleton_method("table", function!(table::describe, 0))?;
    native.define_singleton_method("call", function!(table::dispatch, -1))
}
