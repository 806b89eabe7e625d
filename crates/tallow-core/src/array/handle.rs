//! Shared ownership of a buffer, without a call to the allocator for each one.

use std::cell::RefCell;
use std::ops::Deref;

use triomphe::Arc;

use super::Buffer;

const MAX_SPARE: usize = 1024;

thread_local! {
    /// The allocations of buffers that have been dropped, now holding empty ones.
    static SPARE: RefCell<Vec<Arc<Buffer>>> = const { RefCell::new(Vec::new()) };
}

/// An `Arc<Buffer>` whose allocation is used again. Without one, it stands for an empty buffer.
#[derive(Clone, Default)]
pub(crate) struct Handle(Option<Arc<Buffer>>);

impl Handle {
    #[inline]
    pub fn new(buffer: Buffer) -> Handle {
        let mut spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        match spare.as_mut().and_then(Arc::get_mut) {
            Some(place) => *place = buffer,
            None => spare = Some(Arc::new(buffer)),
        }
        Handle(spare)
    }

    #[inline]
    pub fn is_unique(&self) -> bool {
        self.0.as_ref().is_some_and(Arc::is_unique)
    }

    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut Buffer> {
        Arc::get_mut(self.0.as_mut()?)
    }
}

impl Deref for Handle {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        static EMPTY: Buffer = Buffer::empty();
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.get_mut() {
            *buffer = Buffer::empty();
            // A thread that is ending has no list any more, and then the allocation is just freed.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MAX_SPARE {
                    spare.extend(self.0.take());
                }
            });
        }
    }
}
