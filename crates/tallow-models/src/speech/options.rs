//! How to transcribe.

use tallow_core::Result;

use crate::Cancellation;
use crate::errors::invalid;

const MAX_BEAMS: usize = 32;

/// The options of [`Transcriber::transcribe_with`](crate::Transcriber::transcribe_with).
///
/// ```
/// # use tallow_models::TranscriptionOptions;
/// let from_french = TranscriptionOptions::new().language("fr").translate(true).beam_size(5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TranscriptionOptions {
    pub(crate) language: Option<String>,
    pub(crate) translates: bool,
    pub(crate) has_timestamps: bool,
    pub(crate) beam_size: usize,
    pub(crate) falls_back: bool,
    cancellation: Cancellation,
}

impl Default for TranscriptionOptions {
    fn default() -> Self {
        Self {
            language: None,
            translates: false,
            has_timestamps: true,
            beam_size: 1,
            falls_back: true,
            cancellation: Cancellation::new(),
        }
    }
}

impl TranscriptionOptions {
    /// Detects the language and decodes greedily, with timestamps and with fallback.
    pub fn new() -> Self {
        Self::default()
    }

    /// The spoken language, as a code such as `de` or `pt-BR`, or by its English name.
    pub fn language(self, language: impl Into<String>) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// Writes English, whatever is spoken.
    pub fn translate(self, translates: bool) -> Self {
        Self { translates, ..self }
    }

    /// Without timestamps, Whisper gives a recording of up to 30 seconds as one segment, a little sooner.
    /// A longer one always has them.
    pub fn timestamps(self, has_timestamps: bool) -> Self {
        Self { has_timestamps, ..self }
    }

    /// Searches with this many candidates, from 1 to 32. One is greedy decoding.
    pub fn beam_size(self, beam_size: usize) -> Self {
        Self { beam_size, ..self }
    }

    /// Whether Whisper tries a window again, at rising temperatures, while its text is unlikely or repeats itself.
    /// The draws are seeded, so a recording always gives the same text.
    pub fn fallback(self, falls_back: bool) -> Self {
        Self { falls_back, ..self }
    }

    /// Lets another thread end the transcription, which then gives the windows that were finished.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if (1..=MAX_BEAMS).contains(&self.beam_size) {
            return Ok(());
        }
        let cause = format!("the beam size is {}, but must be from 1 to {MAX_BEAMS}", self.beam_size);
        Err(invalid(cause))
    }
}
