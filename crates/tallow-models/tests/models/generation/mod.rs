//! Language models and their tokenizers. `scripts/fixtures/generation.py` makes the expected values.

mod constraints;
mod greedy;
mod sampling;
mod sessions;
mod streaming;
mod templates;
mod vocabularies;

use std::fs;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tallow_models::{GenerationOptions, LanguageModel};

use crate::{assert_fails, fixture, seeded};

/// A tiny Llama with random weights and a context of 640 tokens.
static CHAT: LazyLock<LanguageModel> = LazyLock::new(|| LanguageModel::load(seeded("chat")).unwrap());

fn expected<T: DeserializeOwned>(file: &str, name: &str) -> T {
    let mut cases: Value =
        serde_json::from_slice(&fs::read(fixture("generation").join(file)).unwrap()).unwrap();
    serde_json::from_value(cases[name].take()).unwrap()
}

fn up_to(max_tokens: usize) -> GenerationOptions {
    GenerationOptions::new().max_tokens(max_tokens)
}
