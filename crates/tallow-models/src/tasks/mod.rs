//! Tasks: from an input to an answer. A loaded task is immutable, so one serves any number of threads.

mod classify;
mod classify_image;
mod embed;
mod generate;
mod labels;
mod rerank;
mod tag;
#[cfg(feature = "audio")]
mod transcribe;

use tallow_core::{Result, Tensor};

pub use classify::{Classification, TextClassifier};
pub use classify_image::ImageClassifier;
pub use embed::{Embedder, TextEmbedding};
pub use generate::{LanguageModel, Request, Session};
pub use labels::Label;
pub use rerank::{Ranked, Reranker};
pub use tag::{Entity, TaggedText, TaggedToken, TokenClassifier};
#[cfg(feature = "audio")]
pub use transcribe::Transcriber;

use crate::encoder::sub_batches;
use crate::errors::not_numbers;
use crate::{Encoder, TokenBatch, Tokens, stage};

/// Runs `forward` over any number of sequences, and gives `answer` each one with its part of the output.
///
/// The output has a row for each sequence.
fn run<T>(
    encoder: &Encoder,
    sequences: impl Iterator<Item = Result<Tokens>>,
    forward: impl Fn(TokenBatch) -> Result<Tensor>,
    mut answer: impl FnMut(&Tokens, &[f32]) -> T,
) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    for sequences in sub_batches(sequences) {
        let sequences = sequences?;
        let values = compute(encoder, &sequences, &forward)?;
        let rows = values.chunks(values.len() / sequences.len());
        answers.extend(sequences.iter().zip(rows).map(|(tokens, row)| answer(tokens, row)));
    }
    Ok(answers)
}

fn compute(
    encoder: &Encoder,
    sequences: &[Tokens],
    forward: impl Fn(TokenBatch) -> Result<Tensor>,
) -> Result<Vec<f32>> {
    let _span = stage!("forward");
    finite_values(&forward(encoder.batch(sequences)?)?)
}

fn finite_values(output: &Tensor) -> Result<Vec<f32>> {
    let values = output.to_vec::<f32>()?;
    if values.is_empty() || !values.iter().all(|value| value.is_finite()) {
        return Err(not_numbers());
    }
    Ok(values)
}
