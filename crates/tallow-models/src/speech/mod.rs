//! What speech models share: their options, their results, and what the task asks of each.

mod options;
mod transcript;

use tallow_core::Result;

pub use options::TranscriptionOptions;
pub use transcript::{Segment, Transcript, TranscriptionProgress, Word};

/// A speech model, which hears a recording one window at a time.
pub(crate) trait Recognizer: Send + Sync {
    /// The most samples in a window.
    fn window_len(&self) -> usize;

    /// The codes of the languages that it can be told to expect.
    fn languages(&self) -> Vec<&str>;

    /// Refuses options that it can't follow.
    fn check(&self, options: &TranscriptionOptions) -> Result<()>;

    /// `options` name the language that an earlier window was heard in, if the user named none.
    fn recognize(&self, window: &Window, options: &TranscriptionOptions) -> Result<Heard>;
}

/// A stretch of a recording.
pub(crate) struct Window<'a> {
    /// At least one, at 16 kHz.
    pub samples: &'a [f32],
    /// Whether nothing was said before it.
    pub is_first: bool,
    /// Whether it reaches the end of the recording.
    pub is_last: bool,
}

/// What a model made of a [`Window`].
#[derive(Default)]
pub(crate) struct Heard {
    /// Their times count from the window's start. Each text begins with the space, if any, that joins it to the last.
    pub segments: Vec<Segment>,
    /// How many samples are done with, at least one. The next window starts with the rest.
    pub consumed: usize,
    pub language: Option<String>,
}
