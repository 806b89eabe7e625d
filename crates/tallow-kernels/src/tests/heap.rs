//! The tests' allocator. It counts, and puts buffers against pages that can't be touched, so that a kernel that
//! reads or writes past one crashes on any instruction set.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// How many allocations this thread has made, while it counts them.
    static COUNT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn allocations_of(work: impl FnOnce()) -> usize {
    COUNT.set(Some(0));
    work();
    COUNT.take().unwrap()
}

/// Scratch buffers are reused only then. At other times each has its exact size, so that overruns show.
pub(crate) fn is_counting() -> bool {
    COUNT.get().is_some()
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: a block is a slot's until it is freed, or else comes from the system's allocator and goes back to it.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get().map(|count| count + 1));
        #[cfg(unix)]
        if let Some(start) = slots::take(layout) {
            return start;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        #[cfg(unix)]
        if slots::give_back(start) {
            return;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Slots between guard pages are set up once and reused, so allocating needs no system call. Nor does it need a
/// lock, which a fork could copy locked.
#[cfg(unix)]
mod slots {
    use std::alloc::Layout;
    use std::ptr;
    use std::sync::LazyLock;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    /// Enough for the operands that tests leak.
    const SLOTS: usize = 16 * 1024;
    const ROOM: usize = 512 << 10;
    /// The largest size of a page.
    const GUARD: usize = 64 << 10;
    const STRIDE: usize = GUARD + ROOM;

    static TAKEN: [AtomicU64; SLOTS / 64] = [const { AtomicU64::new(0) }; _];

    /// The first slot's address. There is none under valgrind, which checks the system's heap more closely.
    static FIRST: LazyLock<Option<usize>> = LazyLock::new(|| {
        // SAFETY: no test changes the environment, and the protected ranges are within the new mapping.
        unsafe {
            if !libc::getenv(c"TEST_SYSTEM_HEAP".as_ptr()).is_null() {
                return None;
            }
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
            let all = libc::mmap(ptr::null_mut(), SLOTS * STRIDE + GUARD, libc::PROT_NONE, flags, -1, 0);
            let open = |slot: usize| {
                libc::mprotect(all.byte_add(GUARD + slot * STRIDE), ROOM, libc::PROT_READ | libc::PROT_WRITE)
                    == 0
            };
            (all != libc::MAP_FAILED && (0..SLOTS).all(open)).then(|| all.expose_provenance() + GUARD)
        }
    });

    pub fn take(layout: Layout) -> Option<*mut u8> {
        // Printing a backtrace would fill every slot for good.
        let first =
            FIRST.filter(|_| layout.size() <= ROOM && layout.align() <= 4096 && !std::thread::panicking())?;
        let slot = TAKEN.iter().enumerate().find_map(|(index, word)| {
            let before =
                word.fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?)).ok()?;
            Some(64 * index + before.trailing_ones() as usize)
        })?;
        // Most blocks end where their slot does. Some start where it does, for kernels that walk backwards.
        let offset = if slot % 8 == 7 { 0 } else { ROOM - layout.pad_to_align().size() };
        Some(ptr::with_exposed_provenance_mut(first + slot * STRIDE + offset))
    }

    /// Returns whether the block was a slot's.
    pub fn give_back(start: *mut u8) -> bool {
        let slot = FIRST.map(|first| start.addr().wrapping_sub(first) / STRIDE).filter(|&slot| slot < SLOTS);
        slot.map(|slot| TAKEN[slot / 64].fetch_and(!(1 << (slot % 64)), Release)).is_some()
    }

    #[test]
    fn reading_just_outside_a_buffer_is_a_fault() {
        let buffers: Vec<_> = (0..64).map(|_| vec![1.0f32; 7]).collect();
        let faults = |address: *const f32| {
            // SAFETY: the kernel checks the address, and the pipe is this closure's own.
            unsafe {
                let mut pipe = [0; 2];
                assert_eq!(libc::pipe(pipe.as_mut_ptr()), 0);
                let written = libc::write(pipe[1], address.cast(), 4);
                pipe.iter().for_each(|&end| _ = libc::close(end));
                written < 0
            }
        };
        for buffer in &buffers {
            let ends = buffer.as_ptr_range();
            assert!(!faults(ends.start) && (faults(ends.end) || faults(ends.start.wrapping_sub(1))));
        }
    }
}
