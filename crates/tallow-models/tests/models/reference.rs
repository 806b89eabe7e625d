//! Every task against sentence-transformers and transformers.

use std::collections::HashMap;
use std::fs;

use serde::Deserialize;
use tallow_io::ModelSource;
use tallow_models::{Embedder, Prompt, Reranker, TextClassifier, TokenClassifier};

use crate::{assert_close, fixture, replaced, seeded};

const TOLERANCE: f32 = 1e-4;

/// The inputs of one task, and the reference's answers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    query: String,
    texts: Vec<String>,
    vectors: Vec<Vec<f32>>,
    scores: Vec<f32>,
    labels: Vec<Vec<(String, f32)>>,
    entities: Vec<Vec<(String, usize, usize, f32)>>,
}

impl Case {
    fn read(file: &str, name: &str) -> Self {
        println!("{name}");
        let mut cases: HashMap<String, Case> =
            serde_json::from_slice(&fs::read(fixture(file)).unwrap()).unwrap();
        cases.remove(name).unwrap()
    }

    fn embed_with(&self, source: ModelSource, prompt: &Prompt) {
        let embedder = Embedder::load(source).unwrap();
        let embeddings = embedder.embed_with(&self.texts, prompt).unwrap();
        assert_eq!(embeddings.len(), self.vectors.len());
        for (embedding, expected) in embeddings.iter().zip(&self.vectors) {
            assert_eq!(embedder.dimension(), expected.len());
            assert_close(&embedding.vector, expected, TOLERANCE);
        }
    }

    fn embed(&self, source: ModelSource) {
        self.embed_with(source, &Prompt::Default);
    }

    fn rerank(&self, source: ModelSource) {
        let mut ranked = Reranker::load(source).unwrap().rerank(&self.query, &self.texts).unwrap();
        assert!(ranked.is_sorted_by(|a, b| a.score >= b.score));
        ranked.sort_by_key(|document| document.index);
        assert_close(
            &ranked.iter().map(|document| document.score).collect::<Vec<_>>(),
            &self.scores,
            TOLERANCE,
        );
        assert!(ranked.last().unwrap().truncated);
    }

    fn classify(&self, source: ModelSource) {
        let answers = TextClassifier::load(source).unwrap().classify(&self.texts).unwrap();
        assert_eq!(answers.len(), self.labels.len());
        for (answer, expected) in answers.iter().zip(&self.labels) {
            assert_eq!(answer.labels.len(), expected.len());
            for (label, (name, score)) in answer.labels.iter().zip(expected) {
                assert_eq!(&label.name, name);
                assert_close(&[label.score], &[*score], TOLERANCE);
            }
        }
    }

    fn tag(&self, source: ModelSource) {
        let answers = TokenClassifier::load(source).unwrap().classify(&self.texts).unwrap();
        assert_eq!(answers.len(), self.entities.len());
        for ((answer, expected), text) in answers.iter().zip(&self.entities).zip(&self.texts) {
            assert_eq!(answer.entities.len(), expected.len(), "{:?}", answer.entities);
            for (entity, (label, start, end, score)) in answer.entities.iter().zip(expected) {
                assert_eq!((&entity.label, &entity.range), (label, &(*start..*end)));
                assert_eq!(entity.text, text[*start..*end]);
                assert_close(&[entity.score], &[*score], TOLERANCE);
            }
        }
    }
}

fn published(id: &str, check: impl Fn(&Case, ModelSource)) {
    check(&Case::read("published.json", id), id.into());
}

fn each_seeded(task: &str, models: &[&str], check: impl Fn(&Case, ModelSource)) {
    for model in models {
        check(&Case::read("seeded.json", &format!("{task} {model}")), seeded(model).into());
    }
}

#[test]
fn every_architecture_and_module_embeds() {
    each_seeded("embed", &["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "sentence"], Case::embed);
}

#[test]
fn jina_bert_embeds_in_plain_ops_and_compiled() {
    let (case, embedder) = (Case::read("jina.json", "embed jina"), Embedder::load(seeded("jina")).unwrap());
    case.embed(seeded("jina").into());
    for (text, expected) in case.texts.iter().zip(&case.vectors) {
        assert_close(&embedder.embed(&[text]).unwrap()[0].vector, expected, TOLERANCE);
    }
}

#[test]
fn a_reranker_gives_its_logits_and_takes_another_limit() {
    let (case, reranker) =
        (Case::read("seeded.json", "rerank mpnet"), Reranker::load(seeded("mpnet")).unwrap());
    for ranked in reranker.rerank(&case.query, &case.texts).unwrap() {
        assert_close(&[1.0 / (1.0 + (-ranked.logit).exp())], &[case.scores[ranked.index]], TOLERANCE);
    }
    assert!(reranker.rerank("cat", &[""; 0]).unwrap().is_empty());
    assert!(reranker.clone().with_max_length(6).rerank("cat", &["the red fox"]).unwrap()[0].truncated);
    assert_eq!(reranker.with_max_length(9999).max_length(), 64);
}

#[test]
fn the_caller_picks_the_query_or_the_document_prompt() {
    let spelled_out = Prompt::Text("the quick: ".into());
    for (task, prompt) in [("query", Prompt::Query), ("query", spelled_out), ("document", Prompt::Document)] {
        each_seeded(task, &["sentence"], |case, source| case.embed_with(source, &prompt));
    }
}

#[test]
fn every_kind_of_head_scores() {
    each_seeded("classify", &["bert", "distilbert", "xlm-roberta"], Case::classify);
    each_seeded("rerank", &["xlm-roberta", "mpnet"], Case::rerank);
    each_seeded("tag", &["roberta"], Case::tag);
}

#[test]
fn a_reranker_uses_the_activation_that_its_files_name() {
    let mut case = Case::read("seeded.json", "rerank mpnet");
    case.scores.iter_mut().for_each(|sigmoid| *sigmoid = (*sigmoid / (1.0 - *sigmoid)).ln());
    let setting =
        r#""sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}, "dtype""#;
    case.rerank(replaced("mpnet", "config.json", r#""dtype""#, setting));
}

#[test]
fn minilm() {
    published("sentence-transformers/all-MiniLM-L6-v2", Case::embed);
}

#[test]
fn ms_marco_reranker() {
    published("cross-encoder/ms-marco-MiniLM-L6-v2", Case::rerank);
}

#[test]
#[ignore = "downloads 440 MB"]
fn mpnet() {
    published("sentence-transformers/all-mpnet-base-v2", Case::embed);
}

#[test]
#[ignore = "downloads 130 MB"]
fn e5() {
    published("intfloat/e5-small-v2", Case::embed);
}

#[test]
#[ignore = "downloads 480 MB"]
fn multilingual_minilm() {
    published("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", Case::embed);
}

#[test]
#[ignore = "downloads 270 MB"]
fn distilbert_sentiment() {
    published("distilbert/distilbert-base-uncased-finetuned-sst-2-english", Case::classify);
}

#[test]
#[ignore = "downloads 430 MB"]
fn bert_entities() {
    published("dslim/bert-base-NER", Case::tag);
}
