//! The thread pool.
//!
//! The caller works too, and never waits for a worker that has not taken a task. When the pool is
//! busy, with another thread's call or with the one that this call is nested in, the tasks run inline.

mod sharing;
mod sync;
#[cfg(test)]
mod tests;
mod workers;

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory::Shared;
use sharing::Pool;

const MAX_THREADS: usize = 1024;

/// How many threads share a call's tasks, the caller included.
///
/// This is `TALLOW_THREADS`, or else as many as the process's affinity and cgroup limits allow.
pub fn threads() -> usize {
    // Not a `OnceLock`, which a fork could copy while it is locked.
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    if THREADS.load(Relaxed) == 0 {
        let available = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        THREADS.store(requested_threads().ok().flatten().unwrap_or_else(available), Relaxed);
    }
    THREADS.load(Relaxed)
}

/// What `TALLOW_THREADS` asks for.
pub(crate) fn requested_threads() -> Result<Option<usize>, String> {
    crate::setting("TALLOW_THREADS").map(|text| parse_threads(&text)).transpose()
}

fn parse_threads(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
    count.ok_or_else(|| {
        format!("TALLOW_THREADS is {text:?}, but must be a whole number from 1 to {MAX_THREADS}")
    })
}

/// Calls `task` once with each index below `tasks`, and returns when all are done.
///
/// Neighbouring indices tend to run on the same thread, in order. A panic in a task is passed on to
/// the caller once no task is running.
pub fn for_each(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    if tasks < 2 || threads() < 2 || !Pool::global().try_run(tasks, task) {
        (0..tasks).for_each(task);
    }
}

/// Calls `task` with the start offset and the elements of each chunk. The last one may be shorter.
pub fn for_each_chunk<T: Send>(data: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    if data.is_empty() {
        return;
    }
    assert!(chunk_len > 0, "chunks must not be empty");
    let (len, data) = (data.len(), Shared::new(data.as_mut_ptr()));
    for_each(len.div_ceil(chunk_len), &|index| {
        let start = index * chunk_len;
        // SAFETY: each index runs once, and its chunk is within `data` and apart from the others.
        task(start, unsafe { std::slice::from_raw_parts_mut(data.at(start), chunk_len.min(len - start)) });
    });
}

/// The most slices that [`for_each_piece`] takes.
pub const MAX_SLICES: usize = 16;

/// Like [`for_each_chunk`] for several slices at once, each the bytes of `count` elements of some size.
pub fn for_each_piece(
    slices: &mut [&mut [u8]],
    count: usize,
    piece_len: usize,
    task: impl Fn(usize, &mut [&mut [u8]]) + Sync,
) {
    if count <= piece_len {
        return task(0, slices);
    }
    let (used, mut slices) = (slices.len(), slices.iter_mut());
    let parts: [_; MAX_SLICES] = std::array::from_fn(|_| {
        slices.next().map(|slice| (slice.len() / count, Shared::new(slice.as_mut_ptr())))
    });
    for_each(count.div_ceil(piece_len), &|index| {
        let (start, len) = (index * piece_len, piece_len.min(count - index * piece_len));
        let mut pieces = parts.each_ref().map(|part| match part {
            // SAFETY: each index runs once, and its piece is within the slice and apart from the others.
            Some((size, data)) => unsafe {
                std::slice::from_raw_parts_mut(data.at(start * size), len * size)
            },
            None => &mut [],
        });
        task(start, &mut pieces[..used]);
    });
}
