//! The tasks of the BERT family.

use std::sync::Arc;

use tallow::models::{Encoder, Entity, Prompt, Tokenizer, Tokens};
use tallow::{Device, Embedder, Reranker, TextClassifier, TokenClassifier};

use super::pace::Paced;
use super::{Labels, labels, load};
use crate::convert::{Model, Name, Source};
use crate::functions::Maybe;
use crate::offload::offload;
use crate::table::table;

/// Text, label, score and range of bytes.
type Span = (String, String, f32, (usize, usize));

/// A prompt's name or else its text.
type Choice = (Option<Name>, Option<String>);

table! { NATIVE for ["Native."] with call {
    [embedder] (source: Source, device: Device) -> Model<Paced<Embedder>>
        => load(call, source, device, |source| Embedder::load(source).map(Paced::new))?;
    [embedder_details] (model: Arc<Paced<Embedder>>) -> (Arc<Tokenizer>, usize, usize)
        => (model.tokenizer().clone().into(), model.dimension(), model.max_length(&Prompt::Default));
    [embed] (model: Arc<Paced<Embedder>>, texts: Vec<String>, prompt: Choice) -> Vec<Vec<f32>> => {
        let (prompt_bytes, prompt) = (prompt.1.as_ref().map_or(0, String::len), prompt_of(prompt));
        let embed = move |model: &Embedder, texts: &[String]| model.embed_with(texts, &prompt);
        model.run(call, texts, prompt_bytes, embed)?.into_iter().map(|embedding| embedding.vector).collect()
    };
    [chunks] (model: Arc<Paced<Embedder>>, text: String, overlap: usize, prompt: Choice) -> Vec<String> => {
        offload(call, move || {
            let chunks = model.chunks(&text, overlap, &prompt_of(prompt))?;
            Ok(chunks.iter().map(|chunk| chunk.as_ref().into()).collect())
        })?
    };

    [reranker] (source: Source, device: Device, max_length: Option<usize>) -> Model<Paced<Reranker>> => {
        let Model(model) = load(call, source, device, Reranker::load)?;
        Model(Paced::new(model.maybe(max_length, Reranker::with_max_length)))
    };
    [reranker_details] (model: Arc<Paced<Reranker>>) -> (Arc<Tokenizer>, usize)
        => (model.tokenizer().clone().into(), model.max_length());
    [score] (model: Arc<Paced<Reranker>>, query: String, documents: Vec<String>) -> Vec<(f32, f32)> => {
        model.run(call, documents, query.len(), move |model, documents| {
            let mut ranked = model.rerank(&query, documents)?;
            ranked.sort_by_key(|document| document.index);
            Ok(ranked.iter().map(|document| (document.score, document.logit)).collect())
        })?
    };

    [text_classifier] (source: Source, device: Device) -> Model<Paced<TextClassifier>>
        => load(call, source, device, |source| TextClassifier::load(source).map(Paced::new))?;
    [text_labels] (model: Arc<Paced<TextClassifier>>) -> Vec<String> => model.labels().to_vec();
    [classify_texts] (model: Arc<Paced<TextClassifier>>, texts: Vec<String>) -> Vec<Labels> => {
        let answers = model.run(call, texts, 0, |model, texts| model.classify(texts))?;
        answers.into_iter().map(|answer| labels(answer.labels)).collect()
    };

    [tagger] (source: Source, device: Device) -> Model<Paced<TokenClassifier>>
        => load(call, source, device, |source| TokenClassifier::load(source).map(Paced::new))?;
    [tagger_details] (model: Arc<Paced<TokenClassifier>>) -> (Arc<Tokenizer>, Vec<String>)
        => (model.tokenizer().clone().into(), model.labels().to_vec());
    [entities] (model: Arc<Paced<TokenClassifier>>, texts: Vec<String>) -> Vec<Vec<Span>> => {
        let tagged = model.run(call, texts, 0, |model, texts| model.classify(texts))?;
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
