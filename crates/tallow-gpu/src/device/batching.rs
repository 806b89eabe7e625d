//! Submitting a whole evaluation's launches together.

use std::cell::RefCell;

use super::Gpu;

#[derive(Default)]
struct Batch {
    depth: usize,
    /// If a plan is being replayed, how many parts of it have been submitted.
    parts: Option<usize>,
    used: Vec<&'static Gpu>,
}

thread_local! {
    static CURRENT: RefCell<Batch> = const { RefCell::new(Batch { depth: 0, parts: None, used: Vec::new() }) };
}

/// Submits this thread's launches when the outermost of these is dropped. Those of a replay are likely to come
/// again, which a driver may make use of.
#[inline]
pub fn batch(is_replay: bool) -> impl Drop {
    struct Open;

    impl Drop for Open {
        #[inline]
        fn drop(&mut self) {
            let ended = CURRENT.with_borrow_mut(|batch| {
                batch.depth -= 1;
                (batch.depth == 0).then(|| std::mem::take(batch))
            });
            let Some(Batch { parts, used, .. }) = ended else { return };
            for gpu in used {
                // The queue keeps a failure, for whoever reads next.
                let _ = gpu.queue().and_then(|mut queue| queue.submit(parts));
            }
        }
    }

    CURRENT.with_borrow_mut(|batch| {
        batch.parts = batch.parts.or(is_replay.then_some(0));
        batch.depth += 1;
    });
    Open
}

pub(super) fn note(gpu: &'static Gpu) {
    CURRENT.with_borrow_mut(|batch| {
        if !batch.used.iter().any(|&used| std::ptr::eq(used, gpu)) {
            batch.used.push(gpu);
        }
    });
}

/// Numbers a submission from the middle of a replay.
pub(super) fn next_part() -> Option<usize> {
    CURRENT.with_borrow_mut(|batch| batch.parts.as_mut().map(|parts| std::mem::replace(parts, *parts + 1)))
}
