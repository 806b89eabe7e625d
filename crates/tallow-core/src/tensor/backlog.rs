//! A cheap estimate of how many pending nodes a node needs, so that an unread graph can't grow for ever.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Enough for a forward pass to fuse freely, and few enough that the nodes stay in cache.
const LIMIT: u32 = 4096;

/// Each thread counts its nodes within a range this long of its own, so a count also tells whose it is.
const THREAD_RANGE: u64 = 1 << 40;

static NEXT_RANGE: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static NODES_MADE: Cell<u64> = Cell::new(NEXT_RANGE.fetch_add(THREAD_RANGE, Relaxed));
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    size: u32,
    /// Its thread's count of nodes when the oldest of them was made.
    since: u64,
}

impl Backlog {
    /// The backlog of a new node, from those of its pending inputs.
    ///
    /// Adding the inputs' sizes counts shared nodes twice, which doubles at every residual connection, so
    /// the sum is capped by how many nodes have been made since the oldest. Those of another thread count as
    /// just made.
    #[inline]
    pub fn after(inputs: impl Iterator<Item = Backlog>) -> Backlog {
        let now = NODES_MADE.replace(NODES_MADE.get().wrapping_add(1));
        let (mut largest, mut sum, mut age) = (0, 0u32, 0);
        for input in inputs {
            largest = input.size.max(largest);
            sum = sum.saturating_add(input.size);
            let made = now.wrapping_sub(input.since);
            age = age.max(if made < THREAD_RANGE / 2 { made } else { input.size.into() });
        }
        let size = age.clamp(largest.into(), sum.into()) as u32;
        Backlog { size: size.saturating_add(1), since: now.wrapping_sub(age) }
    }

    pub fn size(self) -> usize {
        self.size.min(LIMIT) as usize
    }

    #[inline]
    pub fn is_full(self) -> bool {
        self.size >= LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_nodes_count_once_and_separate_ones_add_up() {
        let leaf = || Backlog::after([].into_iter());
        let doubled = (0..100).fold(leaf(), |x, _| Backlog::after([x, x].into_iter()));
        assert_eq!(doubled.size, 101);
        let summed = (0..100).fold(leaf(), |sum, _| Backlog::after([sum, leaf()].into_iter()));
        assert_eq!(summed.size, 201);
    }

    #[test]
    fn nodes_from_another_thread_count_once_too() {
        let doubled = |x: Backlog| (0..100).fold(x, |x, _| Backlog::after([x, x].into_iter()));
        let here = doubled(Backlog::after([].into_iter()));
        let there = std::thread::spawn(move || doubled(here)).join().unwrap();
        assert_eq!([there.size, doubled(there).size], [201, 301]);
    }
}
