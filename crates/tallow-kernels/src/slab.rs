//! Memory for packed weights, which lie one after another on huge pages.
//!
//! Most weights are smaller than a huge page, so they can have one only by sharing it. They are packed in the order
//! of their use, so what a kernel prefetches past the end of one is the start of the next.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::memory::{Buffer, CACHE_LINE};

/// Only the part that has been handed out is ever touched.
const SLAB_BYTES: usize = 64 << 20;
/// Smaller weights stay in cache anyway.
const LEAST_SHARING_BYTES: usize = 32 << 10;

/// Only ever tried, never waited for: a forked child may inherit it locked.
static NEWEST: Mutex<Slabs> = Mutex::new(Slabs::NONE);

/// The slab that is being filled. It goes with its last plot.
struct Slabs {
    newest: Weak<Buffer>,
    used: usize,
}

impl Slabs {
    const NONE: Slabs = Slabs { newest: Weak::new(), used: 0 };

    fn take(&mut self, size: usize) -> Plot {
        let slab =
            self.newest.upgrade().filter(|slab| size <= slab.size() - self.used).unwrap_or_else(|| {
                let slab = Arc::new(Buffer::new::<u8>(SLAB_BYTES));
                *self = Slabs { newest: Arc::downgrade(&slab), used: 0 };
                slab
            });
        let bytes = self.used..self.used + size;
        self.used = bytes.end.next_multiple_of(CACHE_LINE);
        Plot { slab, bytes }
    }
}

/// Uninitialised memory that starts on a cache line, and stays for as long as a model does.
pub(crate) struct Plot {
    slab: Arc<Buffer>,
    bytes: Range<usize>,
}

impl Plot {
    pub fn new<T>(len: usize) -> Plot {
        let size = len.saturating_mul(size_of::<T>());
        // Tests see an overrun only at the end of an allocation.
        let may_share = cfg!(all(target_os = "linux", not(test)));
        if may_share
            && (LEAST_SHARING_BYTES..=SLAB_BYTES / 2).contains(&size)
            && let Ok(mut slabs) = NEWEST.try_lock()
        {
            return slabs.take(size);
        }
        Plot { slab: Arc::new(Buffer::new::<u8>(size)), bytes: 0..0 }
    }

    pub fn start<T>(&self) -> *mut T {
        self.slab.start::<u8>().wrapping_add(self.bytes.start).cast()
    }
}

/// The pages go back at once, since another model's weights may keep the slab for long.
#[cfg(target_os = "linux")]
impl Drop for Plot {
    fn drop(&mut self) {
        // SAFETY: a slab starts on a page, and only the pages that lie wholly within this plot are emptied.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (start, end) = (self.bytes.start.next_multiple_of(page), self.bytes.end / page * page);
            if start < end {
                libc::madvise(self.slab.start::<u8>().add(start).cast(), end - start, libc::MADV_DONTNEED);
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn filled(slabs: &mut Slabs, size: usize) -> Plot {
        let plot = slabs.take(size);
        // SAFETY: the plot has this size.
        unsafe { plot.start::<u8>().write_bytes(7, size) };
        plot
    }

    fn contents(slab: &Buffer, bytes: Range<usize>) -> &[u8] {
        // SAFETY: the tests ask only for bytes that they filled.
        unsafe { std::slice::from_raw_parts(slab.start::<u8>().add(bytes.start), bytes.len()) }
    }

    #[test]
    fn a_dropped_plot_gives_up_its_pages_and_spares_its_neighbours() {
        let mut slabs = Slabs::NONE;
        let [first, middle, last] = [100_001, 300_003, 70_007].map(|size| filled(&mut slabs, size));
        assert_eq!((middle.bytes.start, last.bytes.start), (100_032, 400_064));
        drop(middle);
        assert!(contents(&first.slab, 2 << 16..6 << 16).iter().all(|&byte| byte == 0));
        for plot in [&first, &last] {
            assert!(contents(&plot.slab, plot.bytes.clone()).iter().all(|&byte| byte == 7));
        }
        drop((first, last));
        assert!(slabs.newest.upgrade().is_none());
    }

    #[test]
    fn a_plot_that_does_not_fit_starts_a_slab() {
        let mut slabs = Slabs::NONE;
        let plots = [SLAB_BYTES / 2, SLAB_BYTES / 2 - 1, 1].map(|size| slabs.take(size));
        assert!(Arc::ptr_eq(&plots[0].slab, &plots[1].slab) && !Arc::ptr_eq(&plots[1].slab, &plots[2].slab));
        assert_eq!(plots[2].bytes, 0..1);
    }
}
