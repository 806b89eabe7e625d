//! Pretrained models and tokenizers. Results are lists, to which Ruby gives their keys.

pub mod generation;
pub mod media;
mod pace;
pub mod text;
pub mod tokenizer;

use tallow::io::ModelSource;
use tallow::models::Label;
use tallow::{Device, Embedder, ImageClassifier, LanguageModel, Reranker, Transcriber};

use crate::convert::{Model, Named, Source};
use crate::failure::Result;
use crate::offload::offload;
use crate::table::{Call, table};

/// How many texts are run between two looks at whether anyone still waits for them.
const TEXTS: usize = 128;

type Labels = Vec<(String, f32)>;

table! { NATIVE for ["Native."] {
    [default_models] () -> Named<&'static str> => Named::from([
        ("embedder".into(), Embedder::DEFAULT_MODEL),
        ("reranker".into(), Reranker::DEFAULT_MODEL),
        ("language_model".into(), LanguageModel::DEFAULT_MODEL),
        ("transcriber".into(), Transcriber::DEFAULT_MODEL),
        ("image_classifier".into(), ImageClassifier::DEFAULT_MODEL),
    ]);
}}

fn load<T: Send + 'static>(
    call: &Call,
    source: Source,
    device: Device,
    read: impl FnOnce(ModelSource) -> tallow::Result<T> + Send + 'static,
) -> Result<Model<T>> {
    offload(call, move || read(source.0.with_device(device))).map(Model)
}

fn labels(labels: Vec<Label>) -> Labels {
    labels.into_iter().map(|label| (label.name, label.score)).collect()
}
