//! From a decoder's logits to text.
//!
//! A `Sequence` is one text being written: its `Sampler` picks each token among those that its constraint allows,
//! and its `Stops` release the text. `Batch` feeds sequences to the decoder together.

mod batch;
mod constraint;
mod options;
mod ranks;
mod sampler;
mod sequence;
mod stops;

use std::time::Duration;

pub(crate) use batch::{Batch, Listener};
pub use constraint::Constraint;
pub(crate) use constraint::ConstraintCompiler;
pub use options::GenerationOptions;
pub use sampler::Sampler;
pub(crate) use sequence::Start;

/// What a language model wrote, and what that took.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// The new text, without special tokens or the stop string.
    pub text: String,
    /// The new tokens, with the end token or those of the stop string.
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// Whether there was a constraint, and the text ended before it matched.
    pub incomplete: bool,
    /// The number of tokens in the prompt.
    pub prompt_tokens: usize,
    /// How many of them a [`Session`](crate::Session) had already read.
    pub reused_tokens: usize,
    /// The time to the first new token.
    pub prompt_time: Duration,
    /// The time from the first new token to the last.
    pub decode_time: Duration,
}

impl Generation {
    /// The rate of the tokens after the first. If there are none, the rate with the prompt's time included.
    pub fn tokens_per_second(&self) -> f64 {
        match self.tokens.len() {
            0 => 0.0,
            1 => 1.0 / self.prompt_time.as_secs_f64(),
            count => (count - 1) as f64 / self.decode_time.as_secs_f64(),
        }
    }
}

/// Why a generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended its text, or the constraint allows nothing more.
    End,
    /// A stop string appeared.
    Stop,
    /// It reached [`max_tokens`](GenerationOptions::max_tokens).
    MaxTokens,
    /// The model's context has no room for more.
    ContextFull,
    /// The callback or a [`Cancellation`](crate::Cancellation) ended it.
    Cancelled,
}
