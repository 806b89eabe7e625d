//! The calls into Ruby for which magnus has no safe form.

#![allow(unsafe_code)]

use std::ffi::c_void;

use magnus::RString;

/// Runs `wait` while other Ruby threads run, or gives `None` at once if this one has an interrupt to handle.
///
/// `wait` must return soon, since Ruby has no way to wake it. `Send` keeps Ruby's values out of it.
pub fn without_gvl<F: FnOnce() -> R + Send, R: Send>(wait: F) -> Option<R> {
    unsafe extern "C" fn run<F: FnOnce() -> R, R>(state: *mut c_void) -> *mut c_void {
        // SAFETY: this is the pointer that was given to Ruby, and its target outlives that call.
        let (wait, result) = unsafe { &mut *state.cast::<(Option<F>, Option<R>)>() };
        *result = wait.take().map(|wait| wait());
        std::ptr::null_mut()
    }

    let mut state: (Option<F>, Option<R>) = (Some(wait), None);
    // SAFETY: this form never raises, so it jumps over no Rust frame.
    unsafe {
        rb_sys::rb_thread_call_without_gvl2(
            Some(run::<F, R>),
            (&raw mut state).cast(),
            None,
            std::ptr::null_mut(),
        );
    }
    state.1
}

/// Lends a string's bytes. `Send` keeps `read` from calling Ruby, which could move or free them.
pub fn with_bytes<R>(string: RString, read: impl FnOnce(&[u8]) -> R + Send) -> R {
    // SAFETY: this thread holds the GVL and runs no Ruby code while the bytes are borrowed.
    read(unsafe { string.as_slice() })
}

/// Memory outside Ruby's heap that a Ruby object keeps alive, counted towards the next garbage collection.
///
/// It must be made, grown and dropped with the GVL held.
#[derive(Default)]
pub struct Charge(std::cell::Cell<usize>);

impl Charge {
    /// More than this makes no difference to Ruby, and sums of many could overflow its counters.
    const LARGEST: usize = 1 << 28;

    pub fn new(bytes: usize) -> Charge {
        let charge = Charge::default();
        charge.add(bytes);
        charge
    }

    /// May collect garbage.
    pub fn add(&self, bytes: usize) {
        let bytes = bytes.min(Self::LARGEST);
        self.0.set(self.0.get() + bytes);
        // SAFETY: the GVL is held. Ruby checks its count only when it allocates, so it is made to.
        unsafe {
            rb_sys::rb_gc_adjust_memory_usage(bytes as _);
            rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1));
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        // SAFETY: the GVL is held, and lowering the count is allowed during a collection.
        unsafe { rb_sys::rb_gc_adjust_memory_usage(-(self.0.get() as isize) as _) }
    }
}
