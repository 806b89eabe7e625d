//! Running an iterator ahead on another thread.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};
use std::{io, panic};

/// The channel's slots are allocated at once, and no run gains from more.
const MOST_AHEAD: usize = 1024;

/// Dropping it ends the thread, once that has made the item that it is at.
pub(super) struct Prefetched<T> {
    items: Receiver<T>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Prefetched<T> {
    /// Keeps up to `ahead` items ready, which must be at least 1.
    pub fn start(mut source: impl Iterator<Item = T> + Send + 'static, ahead: usize) -> io::Result<Self> {
        // One more item waits in the thread's hands.
        let (sender, items) = sync_channel(ahead.min(MOST_AHEAD) - 1);
        let feed = move || drop(source.try_for_each(|item| sender.send(item)));
        let thread = thread::Builder::new().name("tallow-prefetch".into()).spawn(feed)?;
        Ok(Prefetched { items, thread: Some(thread) })
    }
}

impl<T> Iterator for Prefetched<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let item = self.items.recv().ok();
        // A panic in the source must not pass for the end of the data.
        if item.is_none()
            && let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
        {
            panic::resume_unwind(panic);
        }
        item
    }
}
