//! Aligned buffers, each thread's scratch space, and pointers that tasks share.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::RefCell;

use bytemuck::Pod;

pub(crate) const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// The largest scratch buffer that a thread keeps, so that one huge job doesn't hold memory for good.
const MOST_KEPT: usize = 64 << 20;

/// A pointer through which tasks write to separate parts of one buffer.
pub(crate) struct Shared<T>(*mut T);

// SAFETY: whoever dereferences the pointer shows that no other thread uses the same elements.
unsafe impl<T: Send> Sync for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(start: *mut T) -> Self {
        Self(start)
    }

    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Uninitialised memory that starts on a cache line.
pub(crate) struct Buffer {
    start: Shared<u8>,
    layout: Layout,
}

impl Buffer {
    pub fn new<T>(len: usize) -> Buffer {
        let size = len.saturating_mul(size_of::<T>()).max(1);
        let huge = cfg!(target_os = "linux") && size >= HUGE_PAGE;
        let layout = Layout::from_size_align(size, if huge { HUGE_PAGE } else { CACHE_LINE });
        let layout = layout.expect("the buffer is larger than the address space");
        // SAFETY: the size is not zero.
        let start = unsafe { alloc(layout) };
        if start.is_null() {
            handle_alloc_error(layout);
        }
        #[cfg(target_os = "linux")]
        if huge {
            // Huge pages save page faults and TLB misses. Only whole ones are asked for, so they add no memory.
            // SAFETY: the range is within the allocation, and the advice does not change its contents.
            unsafe { libc::madvise(start.cast(), size - size % HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Buffer { start: Shared::new(start), layout }
    }

    pub fn start<T>(&self) -> *mut T {
        self.start.at(0).cast()
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this pointer with this layout.
        unsafe { dealloc(self.start(), self.layout) }
    }
}

thread_local! {
    /// A stack, so that nested users each meet the buffer that they had last time.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Aligned floats with arbitrary values, borrowed from the thread's spare buffers until dropped.
pub(crate) struct Scratch {
    buffer: Option<Buffer>,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Scratch {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        #[cfg(test)]
        let spare = spare.filter(|_| crate::tests::heap::is_counting());
        let buffer = spare.filter(|buffer| buffer.size() / size_of::<f32>() >= len).unwrap_or_else(|| {
            let buffer = Buffer::new::<f32>(len);
            // Tests start with NaN, so that nothing comes to rely on zeros.
            // SAFETY: the buffer holds `len` floats.
            unsafe { buffer.start::<f32>().write_bytes(if cfg!(test) { 0xff } else { 0 }, len) };
            buffer
        });
        Scratch { buffer: Some(buffer), len }
    }

    /// Room for `len` of another type, which [`items`](Self::items) gives.
    pub fn of<T: Pod>(len: usize) -> Scratch {
        Scratch::new(len.saturating_mul(size_of::<T>() / size_of::<f32>()))
    }

    pub fn items<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.floats())
    }

    pub fn floats(&mut self) -> &mut [f32] {
        // SAFETY: the buffer holds at least `len` floats, all initialised when it was made.
        self.buffer
            .as_mut()
            .map_or(&mut [], |b| unsafe { std::slice::from_raw_parts_mut(b.start(), self.len) })
    }
}

/// Lends `work` some items with arbitrary values, in memory that the thread keeps for the next time.
pub fn with_scratch<T: Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    work(Scratch::of::<T>(len).items())
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let kept = self.buffer.take().filter(|buffer| buffer.size() <= MOST_KEPT);
        // On a thread that is exiting, the buffer is simply freed.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().extend(kept));
    }
}
