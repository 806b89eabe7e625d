//! One block of memory for all of a plan's temporaries, shared out as they come and go.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::MmapRaw;

use super::buffer::PAGES_FROM;
use crate::Result;

const ALIGNMENT: usize = 64;

pub(crate) struct Arena {
    memory: MmapRaw,
    /// The unused ranges, in order, with no two touching.
    gaps: Mutex<Vec<Range<usize>>>,
}

/// A range of an arena that nothing else uses until this is dropped.
pub(super) struct Region {
    arena: Arc<Arena>,
    range: Range<usize>,
}

/// Which of a step's new buffers go in the arena.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Admission {
    None,
    /// Those that would otherwise be allocated, since only larger ones are recycled.
    Small,
    All,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Arena>>> = const { RefCell::new(None) };
    static ADMISSION: Cell<Admission> = const { Cell::new(Admission::None) };
}

impl Arena {
    /// Pages that are never used cost nothing, so `capacity` can be generous.
    pub fn new(capacity: usize) -> Result<Arc<Arena>> {
        let memory = MmapRaw::from(super::recycling::allocate(capacity)?);
        let everything = 0..memory.len();
        Ok(Arc::new(Arena { gaps: Mutex::new(vec![everything]), memory }))
    }

    pub fn capacity(&self) -> usize {
        self.memory.len()
    }

    /// The lowest gap that fits, which keeps the memory in use compact and warm.
    fn take(self: &Arc<Arena>, length: usize) -> Option<Region> {
        let length = length.checked_next_multiple_of(ALIGNMENT)?;
        let mut gaps = self.gaps.lock().unwrap_or_else(PoisonError::into_inner);
        let index = gaps.iter().position(|gap| gap.len() >= length)?;
        let start = gaps[index].start;
        gaps[index].start += length;
        if gaps[index].is_empty() {
            gaps.remove(index);
        }
        Some(Region { arena: self.clone(), range: start..start + length })
    }
}

/// Runs `work` with `arena` behind the buffers that are [admitted](admit), and gives the arena back.
pub(crate) fn serve(arena: Option<Arc<Arena>>, work: impl FnOnce()) -> Option<Arc<Arena>> {
    struct Restore(Option<Arc<Arena>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    let _restore = Restore(CURRENT.replace(arena));
    work();
    CURRENT.take()
}

/// Says which of this thread's new buffers go in the current arena, until the result is dropped.
#[inline]
pub(crate) fn admit(admission: Admission) -> impl Drop {
    struct Restore(Admission);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            ADMISSION.set(self.0);
        }
    }

    Restore(ADMISSION.replace(admission))
}

#[inline]
pub(super) fn admits_all() -> bool {
    ADMISSION.get() == Admission::All
}

#[inline]
fn admits(length: usize) -> bool {
    match ADMISSION.get() {
        Admission::None => false,
        Admission::Small => length < PAGES_FROM,
        Admission::All => true,
    }
}

impl Region {
    /// Room in the current arena, if buffers go there now and it has any.
    #[inline]
    pub fn take(length: usize) -> Option<Region> {
        admits(length).then(|| CURRENT.with_borrow(|arena| arena.as_ref()?.take(length)))?
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which `self.arena` keeps, and is written only through `&mut self`.
        unsafe {
            std::slice::from_raw_parts(self.arena.memory.as_ptr().add(self.range.start), self.range.len())
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and no other region overlaps this one, since it was cut from a gap.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.arena.memory.as_mut_ptr().add(self.range.start),
                self.range.len(),
            )
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let mut gaps = self.arena.gaps.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut range, index) =
            (self.range.clone(), gaps.partition_point(|gap| gap.start < self.range.start));
        if gaps.get(index).is_some_and(|next| next.start == range.end) {
            range.end = gaps.remove(index).end;
        }
        match index.checked_sub(1).map(|before| &mut gaps[before]) {
            Some(before) if before.end == range.start => before.end = range.end,
            _ => gaps.insert(index, range),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_never_overlap_and_all_come_back() {
        let (arena, mut random) = (Arena::new(1 << 16).unwrap(), fastrand::Rng::with_seed(0));
        let mut held: Vec<Region> = Vec::new();
        for _ in 0..2000 {
            if random.bool() && !held.is_empty() {
                held.swap_remove(random.usize(..held.len()));
            } else if let Some(new) = arena.take(random.usize(1..5000)) {
                assert!(
                    held.iter()
                        .all(|old| old.range.end <= new.range.start || new.range.end <= old.range.start)
                );
                held.push(new);
            }
        }
        held.clear();
        assert!(arena.take(arena.capacity()).is_some() && arena.take(arena.capacity() + 1).is_none());
    }
}
