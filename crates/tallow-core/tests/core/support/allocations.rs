//! Counting what one thread allocates.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocated {
    pub calls: usize,
    pub bytes: usize,
    pub frees: usize,
}

const NOTHING: Allocated = Allocated { calls: 0, bytes: 0, frees: 0 };

thread_local! {
    static ALLOCATED: Cell<Allocated> = const { Cell::new(NOTHING) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: both methods hand their arguments to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Allocated { calls, bytes, frees } = ALLOCATED.get();
        ALLOCATED.set(Allocated { calls: calls + 1, bytes: bytes.wrapping_add(layout.size()), frees });
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.set(Allocated { frees: ALLOCATED.get().frees + 1, ..ALLOCATED.get() });
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn allocated_by(work: impl FnOnce()) -> Allocated {
    ALLOCATED.set(NOTHING);
    work();
    ALLOCATED.get()
}
