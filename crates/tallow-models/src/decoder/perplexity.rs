//! How well a language model predicts a text, measured as llama.cpp does.

use tallow_core::{DType, Result, Tensor};

use super::DecoderRunner;
use crate::LanguageModel;
use crate::errors::{invalid, not_numbers};

const DEFAULT_CONTEXT: usize = 512;

/// How many tokens are fed at a time, which bounds the memory of their logits.
const PIECE: usize = 256;

/// The options of [`LanguageModel::perplexity`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PerplexityOptions {
    context: Option<usize>,
    max_chunks: Option<usize>,
}

impl PerplexityOptions {
    /// All of the text, in chunks of 512 tokens, or of the model's context if that is shorter.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of tokens in a chunk.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Stops after this many chunks.
    pub fn max_chunks(self, chunks: usize) -> Self {
        Self { max_chunks: Some(chunks), ..self }
    }
}

/// The perplexity of the chunks that have been scored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// `exp` of the mean negative log-likelihood of the scored tokens.
    pub value: f64,
    /// The standard error of `value`.
    pub standard_error: f64,
    /// How many tokens were scored.
    pub tokens: usize,
    /// How many chunks were scored.
    pub chunks: usize,
    /// How many chunks there are to score in all.
    pub total_chunks: usize,
}

impl LanguageModel {
    /// Cuts `text` into whole chunks, and scores the second half of each, so that every token has a context.
    ///
    /// `on_chunk` hears the result so far after each one.
    pub fn perplexity(
        &self,
        text: &str,
        options: &PerplexityOptions,
        mut on_chunk: impl FnMut(&Perplexity),
    ) -> Result<Perplexity> {
        let limit = self.context_length();
        let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(limit));
        if !(3..=limit).contains(&context) {
            return Err(invalid(format!(
                "a chunk must have from 3 tokens to the model's context of {limit}, not {context}"
            )));
        }
        if options.max_chunks == Some(0) {
            return Err(invalid("a perplexity needs at least one chunk"));
        }
        let (start, mut ids) = (self.tokenizer().encode_prompt("")?, self.tokenizer().encode_prompt(text)?);
        let total_chunks = (ids.len() / context).min(options.max_chunks.unwrap_or(usize::MAX));
        if total_chunks == 0 {
            let count = ids.len();
            return Err(invalid(format!(
                "the text has {count} tokens, and a chunk needs {context}; use a smaller context"
            )));
        }

        let runner = DecoderRunner::new(self.decoder().clone());
        let (mut result, mut sum, mut squares) =
            (Perplexity { total_chunks, ..Perplexity::default() }, 0.0, 0.0);
        for chunk in ids.chunks_exact_mut(context).take(total_chunks) {
            chunk.iter_mut().zip(&start).for_each(|(id, start)| *id = *start);
            for loss in second_half_losses(&runner, chunk)?.into_iter().map(f64::from) {
                (sum, squares, result.tokens) = (sum + loss, squares + loss * loss, result.tokens + 1);
            }
            if !sum.is_finite() {
                return Err(not_numbers());
            }
            let (count, mean) = (result.tokens as f64, sum / result.tokens as f64);
            let variance_of_mean = (squares / count - mean * mean).max(0.0) / (count - 1.0).max(1.0);
            (result.value, result.chunks) = (mean.exp(), result.chunks + 1);
            result.standard_error = result.value * variance_of_mean.sqrt();
            on_chunk(&result);
        }
        Ok(result)
    }
}

/// The negative log-likelihood of each token after the one in the middle.
fn second_half_losses(runner: &DecoderRunner, chunk: &[u32]) -> Result<Vec<f32>> {
    let (context, scored) = chunk.split_at(chunk.len() / 2);
    let mut cache = runner.new_cache(DType::F32);
    for piece in context.chunks(PIECE) {
        cache = runner.feed(vec![cache], &[piece])?.0.remove(0);
    }
    let mut losses = Vec::new();
    for (piece, next) in scored[..scored.len() - 1].chunks(PIECE).zip(scored[1..].chunks(PIECE)) {
        let logits;
        (cache, logits) = runner.feed_all(cache, piece)?;
        let next = Tensor::from_slice(next, [next.len(), 1]);
        losses.extend((-logits.log_softmax(-1).take_along_axis(&next, -1)).to_vec::<f32>()?);
    }
    Ok(losses)
}
