//! What [`sharing`](super::sharing) is built on. `tallow-loom` compiles that file beside its own version of this.

pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(super) use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core, and how long it stays awake. Waking costs tens of
/// microseconds, so the second outlasts the gaps between one model's kernels.
const SPIN_FOR: Duration = Duration::from_micros(20);
const AWAKE_FOR: Duration = Duration::from_micros(500);

/// Whether a condition comes true before it is time to sleep.
#[inline]
pub(super) fn poll(ready: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match started.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < SPIN_FOR => {}
            waited if waited < AWAKE_FOR => std::thread::yield_now(),
            _ => return false,
        }
    }
}
