//! Pretrained architectures, and the tasks that they serve.
//!
//! A task (`tasks`) joins an architecture (`encoder`, `decoder`, `whisper`, `conformer`, `vision`), what prepares
//! its input (such as a `tokenizer`) and what makes an answer of its output (`sentence`, `generation`, `speech`).

#![forbid(unsafe_code)]

// `#[derive(Tree)]` names the crate that users depend on.
extern crate tallow_core as tallow;

mod activation;
mod cancellation;
mod chat;
mod checkpoint;
mod conformer;
mod decoder;
mod download;
mod encoder;
mod errors;
mod generation;
mod joined;
mod json;
mod named;
mod peft;
mod projections;
mod save;
mod sentence;
#[cfg(feature = "audio")]
mod speech;
mod tasks;
mod tokenizer;
mod vision;
#[cfg(feature = "audio")]
mod whisper;

pub use cancellation::Cancellation;
pub use chat::{ChatOptions, Message};
pub use conformer::{Conformer, ConformerConfig, ConformerCtc, CtcToken};
pub use decoder::{
    Decoder, DecoderCache, DecoderConfig, DecoderOptions, DecoderRunner, Perplexity, PerplexityOptions,
    Quantization, quantize,
};
pub use download::download;
pub use encoder::{Encoder, EncoderConfig, TokenBatch};
pub use generation::{Constraint, Finish, Generation, GenerationOptions, Sampler};
pub use peft::{load_lora, save_lora};
pub use sentence::{Prompt, SentenceEncoder};
#[cfg(feature = "audio")]
pub use speech::{Segment, Transcript, TranscriptionOptions, TranscriptionProgress, Word};
#[cfg(feature = "audio")]
pub use tasks::Transcriber;
pub use tasks::{
    Classification, Embedder, Entity, ImageClassifier, Label, LanguageModel, Ranked, Request, Reranker,
    Session, TaggedText, TaggedToken, TextClassifier, TextEmbedding, TokenClassifier,
};
pub use tokenizer::{Chunk, TextStream, Tokenizer, Tokens};
pub use vision::{ImageProcessor, ResNet, ResNetConfig, VisionTransformer, VisionTransformerConfig};

/// Opens a TRACE span for a stage of a task, until the result is dropped.
macro_rules! stage {
    ($name:literal) => {
        tracing::trace_span!(target: "tallow::stage", $name).entered()
    };
}
use stage;
