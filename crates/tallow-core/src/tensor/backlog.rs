//! A cheap estimate of how many pending nodes a node needs, so that an unread graph can't grow for ever.

use std::cell::Cell;

/// Enough for a forward pass to fuse freely, and few enough that the nodes stay in cache.
const LIMIT: u32 = 4096;

thread_local! {
    static NODES_MADE: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    size: u32,
    /// This thread's count of nodes when the oldest of them was made.
    since: u32,
}

impl Backlog {
    /// The backlog of a new node, from those of its pending inputs.
    ///
    /// Adding the inputs' sizes counts shared nodes twice, which doubles at every residual connection, so
    /// the sum is capped by how many nodes have been made since the oldest.
    #[inline]
    pub fn after(inputs: impl Iterator<Item = Backlog>) -> Backlog {
        let now = NODES_MADE.replace(NODES_MADE.get().wrapping_add(1));
        let (mut largest, mut sum, mut age) = (0, 0u32, 0);
        for input in inputs {
            largest = input.size.max(largest);
            sum = sum.saturating_add(input.size);
            age = now.wrapping_sub(input.since).max(age);
        }
        Backlog { size: age.clamp(largest, sum).saturating_add(1), since: now.wrapping_sub(age) }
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
}
