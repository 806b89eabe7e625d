//! How to generate.

use tallow_core::Result;

use super::Constraint;
use crate::errors::invalid;
use crate::{Cancellation, ChatOptions};

/// How a [`LanguageModel`](crate::LanguageModel) picks its tokens and when it stops.
///
/// The settings for sampling mean what they do in transformers, and apply in its order: the repetition penalty, the
/// temperature, top-k, top-p and min-p.
///
/// ```
/// # use tallow_models::GenerationOptions;
/// let options = GenerationOptions::new().temperature(0.7).top_p(0.9).seed(1).max_tokens(100).stop("\n\n");
/// assert!(options.check().is_ok());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerationOptions {
    pub(super) sampling: Sampling,
    pub(super) seed: Option<u64>,
    pub(super) max_tokens: Option<usize>,
    pub(super) stops: Vec<String>,
    pub(super) constraint: Option<Constraint>,
    pub(super) cancellation: Option<Cancellation>,
    pub(crate) chat: ChatOptions,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sampling {
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 }
    }
}

impl GenerationOptions {
    /// Takes the likeliest token each time, until the model ends its text or its context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the logits by this and draws a token. At 0 the likeliest is taken, whatever the other settings.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { sampling: Sampling { temperature, ..self.sampling }, ..self }
    }

    /// Draws among this many of the likeliest tokens; 0 is no limit.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { sampling: Sampling { top_k, ..self.sampling }, ..self }
    }

    /// Draws among the fewest tokens whose probabilities add up to this.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { sampling: Sampling { top_p, ..self.sampling }, ..self }
    }

    /// Draws among the tokens with at least this share of the likeliest one's probability.
    pub fn min_p(self, min_p: f32) -> Self {
        Self { sampling: Sampling { min_p, ..self.sampling }, ..self }
    }

    /// For each token that is in the prompt or the new text, divides a positive logit by this and multiplies a
    /// negative one.
    pub fn repetition_penalty(self, repetition_penalty: f32) -> Self {
        Self { sampling: Sampling { repetition_penalty, ..self.sampling }, ..self }
    }

    /// Makes the draws repeatable. In a batch, each prompt's seed is this plus its index.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Stops after this many new tokens.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// Adds a string that ends the text where it first appears. No part of it is returned or streamed.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
        self
    }

    /// Allows only the tokens that lead to a text which matches `constraint`.
    pub fn constraint(self, constraint: Constraint) -> Self {
        Self { constraint: Some(constraint), ..self }
    }

    /// Stops once `cancellation` is cancelled, also in the middle of a long prompt.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: Some(cancellation.clone()), ..self }
    }

    /// How messages are rendered into a prompt.
    pub fn chat(self, chat: ChatOptions) -> Self {
        Self { chat, ..self }
    }

    /// Finds a setting that is out of range. Generating does so too; this needs no model.
    pub fn check(&self) -> Result<()> {
        let Sampling { temperature, top_p, min_p, repetition_penalty: penalty, .. } = self.sampling;
        let rules = [
            ("the temperature", temperature, temperature >= 0.0, "a number from 0 up"),
            ("top-p", top_p, (0.0..=1.0).contains(&top_p), "from 0 to 1"),
            ("min-p", min_p, (0.0..=1.0).contains(&min_p), "from 0 to 1"),
            ("the repetition penalty", penalty, penalty > 0.0, "a number above 0"),
        ];
        for (name, value, holds, range) in rules {
            if !holds || !value.is_finite() {
                return Err(invalid(format!("{name} is {value}, but must be {range}")));
            }
        }
        if self.stops.iter().any(String::is_empty) {
            return Err(invalid("a stop string is empty"));
        }
        Ok(())
    }
}
