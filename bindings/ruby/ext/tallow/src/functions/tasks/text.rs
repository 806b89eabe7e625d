//! The tasks of the BERT family.

use std::sync::Arc;

use tallow::models::{Encoder, Entity, Prompt, Tokenizer, Tokens};
use tallow::{Device, Embedder, Reranker, TextClassifier, TokenClassifier};

use super::{Labels, TEXTS, labels, load};
use crate::convert::{Model, Name, Source};
use crate::functions::Maybe;
use crate::offload::{in_chunks, offload};
use crate::table::table;

/// Text, label, score and range of bytes.
type Span = (String, String, f32, (usize, usize));

/// A prompt's name or else its text.
type Choice = (Option<Name>, Option<String>);

table! { NATIVE for ["Native."] with call {
    [embedder] (source: Source, device: Device) -> Model<Embedder>
        => load(call, source, device, Embedder::load)?;
    [embedder_details] (model: Arc<Embedder>) -> (Arc<Tokenizer>, usize, usize)
        => (model.tokenizer().clone().into(), model.dimension(), model.max_length(&Prompt::Default));
    [embed] (model: Arc<Embedder>, texts: Vec<String>, prompt: Choice) -> Vec<Vec<f32>> => {
        let prompt = prompt_of(prompt);
        let embed = move || in_chunks(&texts, TEXTS, |texts| model.embed_with(texts, &prompt));
        offload(call, embed)?.into_iter().map(|embedding| embedding.vector).collect()
    };
    [chunks] (model: Arc<Embedder>, text: String, overlap: usize, prompt: Choice) -> Vec<String> => {
        offload(call, move || {
            let chunks = model.chunks(&text, overlap, &prompt_of(prompt))?;
            Ok(chunks.iter().map(|chunk| chunk.as_ref().into()).collect())
        })?
    };

    [reranker] (source: Source, device: Device, max_length: Option<usize>) -> Model<Reranker> => {
        let Model(model) = load(call, source, device, Reranker::load)?;
        Model(model.maybe(max_length, Reranker::with_max_length))
    };
    [reranker_details] (model: Arc<Reranker>) -> (Arc<Tokenizer>, usize)
        => (model.tokenizer().clone().into(), model.max_length());
    [score] (model: Arc<Reranker>, query: String, documents: Vec<String>) -> Vec<(f32, f32)> => {
        let score = move |documents: &[String]| {
            let mut ranked = model.rerank(&query, documents)?;
            ranked.sort_by_key(|document| document.index);
            Ok(ranked.iter().map(|document| (document.score, document.logit)).collect())
        };
        offload(call, move || in_chunks(&documents, TEXTS, score))?
    };

    [text_classifier] (source: Source, device: Device) -> Model<TextClassifier>
        => load(call, source, device, TextClassifier::load)?;
    [text_labels] (model: Arc<TextClassifier>) -> Vec<String> => model.labels().to_vec();
    [classify_texts] (model: Arc<TextClassifier>, texts: Vec<String>) -> Vec<Labels> => {
        let answers = offload(call, move || in_chunks(&texts, TEXTS, |texts| model.classify(texts)))?;
        answers.into_iter().map(|answer| labels(answer.labels)).collect()
    };

    [tagger] (source: Source, device: Device) -> Model<TokenClassifier>
        => load(call, source, device, TokenClassifier::load)?;
    [tagger_details] (model: Arc<TokenClassifier>) -> (Arc<Tokenizer>, Vec<String>)
        => (model.tokenizer().clone().into(), model.labels().to_vec());
    [entities] (model: Arc<TokenClassifier>, texts: Vec<String>) -> Vec<Vec<Span>> => {
        let tagged = offload(call, move || in_chunks(&texts, TEXTS, |texts| model.classify(texts)))?;
        tagged.into_iter().map(|text| text.entities.into_iter().map(span).collect()).collect()
    };

    [text_encoder] (source: Source, device: Device) -> Model<Encoder>
        => load(call, source, device, Encoder::load)?;
    [encoder_sizes] (model: Arc<Encoder>) -> (usize, usize)
        => (model.config().hidden_size(), model.max_length());
    [hidden_states] (model: Arc<Encoder>, ids: Vec<u32>, type_ids: Option<Vec<u32>>) => {
        let mut tokens = Tokens::from(ids);
        tokens.type_ids = type_ids.unwrap_or(tokens.type_ids);
        offload(call, move || model.hidden_states(&[tokens]))?.remove(0)
    };
}}

fn prompt_of((name, text): Choice) -> Prompt {
    match name.map(|name| name.0) {
        Some(name) if name == "query" => Prompt::Query,
        Some(name) if name == "document" => Prompt::Document,
        Some(name) => Prompt::Named(name),
        None => text.map_or(Prompt::Default, Prompt::Text),
    }
}

fn span(entity: Entity) -> Span {
    (entity.text, entity.label, entity.score, (entity.range.start, entity.range.end))
}
