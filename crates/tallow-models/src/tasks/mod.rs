//! Tasks: from an input to an answer. A loaded task is immutable, so one serves any number of threads.

mod classify;
mod classify_image;
mod embed;
mod encoding;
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

use crate::errors::not_numbers;

fn finite_values(output: &Tensor) -> Result<Vec<f32>> {
    let values = output.to_vec::<f32>()?;
    if values.is_empty() || !values.iter().all(|value| value.is_finite()) {
        return Err(not_numbers());
    }
    Ok(values)
}
