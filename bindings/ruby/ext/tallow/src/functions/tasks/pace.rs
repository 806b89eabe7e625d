//! Which calls of a model are too brief to hand to a helper thread.
//!
//! Waking a helper and being woken by it can take a fifth of a millisecond, which is much beside a short embedding.
//! But only the wait for a helper can be interrupted, so a call goes without one only if the model has already
//! finished as much input at once.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::TEXTS;
use crate::failure::Result;
use crate::offload::{PATIENCE, in_chunks, in_place, offload};
use crate::table::Call;

/// Bytes say only roughly how many tokens there are, so this bounds the cost of a wrong guess.
const MOST_BRIEF_BYTES: usize = 512;

/// What a text costs besides its bytes: the tokens around it.
const BYTES_PER_TEXT: usize = 8;

/// A model of texts, with the most bytes that it is known to finish at once.
pub struct Paced<T> {
    model: T,
    brief_bytes: AtomicUsize,
}

impl<T> Deref for Paced<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.model
    }
}

impl<T: Send + Sync + 'static> Paced<T> {
    pub fn new(model: T) -> Self {
        Paced { model, brief_bytes: AtomicUsize::new(0) }
    }

    /// Maps texts a few at a time, without the GVL. Each comes after `prefix_bytes` of a prompt or a query.
    pub fn run<R: Send + 'static>(
        self: Arc<Self>,
        call: &Call,
        texts: Vec<String>,
        prefix_bytes: usize,
        map: impl Fn(&T, &[String]) -> tallow::Result<Vec<R>> + Send + 'static,
    ) -> Result<Vec<R>> {
        let bytes: usize = texts.iter().map(|text| BYTES_PER_TEXT + prefix_bytes + text.len()).sum();
        let is_brief = bytes <= self.brief_bytes.load(Relaxed);
        let timed = move || {
            let start = Instant::now();
            let result = in_chunks(&texts, TEXTS, |texts| map(&self.model, texts))?;
            if start.elapsed() > PATIENCE / 2 {
                self.brief_bytes.fetch_min(bytes / 2, Relaxed);
            } else {
                self.brief_bytes.fetch_max(bytes.min(MOST_BRIEF_BYTES), Relaxed);
            }
            Ok(result)
        };
        if is_brief { in_place(call, timed) } else { offload(call, timed) }
    }
}
