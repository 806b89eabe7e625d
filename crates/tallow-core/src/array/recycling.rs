//! Large allocations, kept for reuse so that a steady loop takes no page faults.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use crate::{Error, ErrorKind, Result};

/// Idle memory is kept up to the most that was ever in use at once, but within these bounds.
const IDLE_BYTES: (usize, usize) = (64 << 20, 1 << 30);

/// Keeps the search for a fitting allocation short.
const MAX_IDLE_ALLOCATIONS: usize = 1024;

/// An idle allocation is freed once this many others have come back after it. Otherwise each size would keep the most
/// that threads ever happened to need at once, and that record creeps up for hours.
const MAX_IDLE_TURNS: u64 = 1 << 14;

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Only ever tried, never waited for: a forked child may inherit it locked.
static IDLE: Mutex<Idle> = Mutex::new(Idle::new());

struct Idle {
    /// Each with the turn on which it came back.
    oldest_first: VecDeque<(MmapMut, u64)>,
    bytes: usize,
    turn: u64,
}

impl Idle {
    const fn new() -> Idle {
        Idle { oldest_first: VecDeque::new(), bytes: 0, turn: 0 }
    }

    /// The most recently used allocation that fits, since that is the likeliest to be in cache.
    fn take(&mut self, length: usize) -> Option<MmapMut> {
        let fits = |(map, _): &(MmapMut, u64)| (length..=length + length / 2).contains(&map.len());
        let (map, _) = self.oldest_first.remove(self.oldest_first.iter().rposition(fits)?)?;
        self.bytes -= map.len();
        Some(map)
    }

    fn put(&mut self, map: MmapMut) {
        let limit = PEAK_IN_USE.load(Relaxed).clamp(IDLE_BYTES.0, IDLE_BYTES.1);
        if map.len() > limit {
            return;
        }
        self.bytes += map.len();
        self.turn += 1;
        self.oldest_first.push_back((map, self.turn));
        while let Some((oldest, since)) = self.oldest_first.front()
            && (self.bytes > limit
                || self.oldest_first.len() > MAX_IDLE_ALLOCATIONS
                || self.turn - since >= MAX_IDLE_TURNS)
        {
            self.bytes -= oldest.len();
            self.oldest_first.pop_front();
        }
    }
}

/// Whole pages that go back to the idle list when dropped.
pub(super) struct Pages(Option<MmapMut>);

impl Pages {
    /// At least `length` bytes, with stale contents.
    pub fn take(length: usize) -> Result<Pages> {
        let recycled = IDLE.try_lock().ok().and_then(|mut idle| idle.take(length));
        let map = recycled.map_or_else(|| allocate(length), Ok)?;
        PEAK_IN_USE.fetch_max(IN_USE.fetch_add(map.len(), Relaxed) + map.len(), Relaxed);
        Ok(Pages(Some(map)))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

pub(super) fn allocate(length: usize) -> Result<MmapMut> {
    // Rounding up lets the next, slightly longer batch reuse the allocation. Untouched pages cost nothing.
    let rounded = length.next_multiple_of(length.next_power_of_two() / 8);
    let map = MmapMut::map_anon(rounded).map_err(|cause| {
        Error::new(ErrorKind::OutOfMemory, format!("can't allocate {length} bytes: {cause}"))
    })?;
    #[cfg(target_os = "linux")]
    if rounded >= 2 << 20 {
        // Only a hint: without huge pages the memory is just slower to touch.
        let _ = map.advise(memmap2::Advice::HugePage);
    }
    Ok(map)
}

impl Drop for Pages {
    fn drop(&mut self) {
        let Some(map) = self.0.take() else { return };
        IN_USE.fetch_sub(map.len(), Relaxed);
        if let Ok(mut idle) = IDLE.try_lock() {
            idle.put(map);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_memory_is_reused_when_it_fits_and_stays_bounded() {
        let mut idle = Idle::new();
        let map = allocate(100_000).unwrap();
        let address = map.as_ptr();
        idle.put(map);
        assert!(idle.take(200_000).is_none() && idle.take(40_000).is_none());
        assert_eq!(idle.take(90_000).unwrap().as_ptr(), address);

        (0..40).for_each(|_| idle.put(allocate(32 << 20).unwrap()));
        assert!((1..=IDLE_BYTES.1).contains(&idle.bytes));
        assert_eq!(idle.bytes, idle.oldest_first.iter().map(|(map, _)| map.len()).sum::<usize>());
    }

    #[test]
    fn what_a_burst_leaves_is_freed_and_what_a_loop_uses_is_kept() {
        let (mut idle, often, seldom) = (Idle::new(), 1 << 16, 1 << 20);
        [often, seldom].repeat(8).into_iter().for_each(|length| idle.put(allocate(length).unwrap()));
        for turn in 0..3 * MAX_IDLE_TURNS {
            let length = if turn % 10_000 == 0 { seldom } else { often };
            let map = idle.take(length).expect("the loop's own allocations stay");
            idle.put(map);
        }
        assert_eq!(idle.bytes, often + seldom);
    }
}
