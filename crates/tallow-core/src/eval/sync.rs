//! What [`claims`](super::claims) is built on. `tallow-loom` compiles that file beside its own version of this.

pub(super) use std::sync::atomic::AtomicBool;
pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
pub(super) use std::thread_local;
