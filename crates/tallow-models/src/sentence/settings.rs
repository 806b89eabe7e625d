//! The two settings files of a sentence-transformers model.

use std::collections::BTreeMap;

use serde::Deserialize;
use tallow_core::Result;
use tallow_io::{FileBytes, ModelFiles};

use crate::activation::Activation;
use crate::errors::invalid;
use crate::json;

/// What to put before each text. Many retrieval models are trained with one prompt for queries and
/// another for documents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prompt {
    /// The model's default prompt, if it has one.
    #[default]
    Default,
    /// The model's prompt named `query`, if it has one.
    Query,
    /// The model's prompt named `document`, `passage` or `corpus`, if it has one.
    Document,
    /// The model's prompt of this name, which it must have.
    Named(String),
    /// This text.
    Text(String),
}

/// The settings of the model as a whole.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ModelSettings {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
    pub truncate_dim: Option<usize>,
    pub activation_fn: Option<Activation>,
}

impl ModelSettings {
    pub const FILE: &str = "config_sentence_transformers.json";

    pub fn load(files: &ModelFiles) -> Result<Self> {
        json::parse_or_default(files, Self::FILE)
    }

    pub fn prompt<'a>(&'a self, prompt: &'a Prompt) -> Result<&'a str> {
        let find = |name: &str| self.prompts.get(name).map(|text| text.as_deref().unwrap_or_default());
        let named = |name: &str| {
            let always_known = matches!(name, "query" | "document").then_some("");
            find(name).or(always_known).ok_or_else(|| {
                let names: Vec<_> = self.prompts.keys().collect();
                let cause = format!("the model has no prompt named {name:?}; it has {names:?}");
                invalid(cause)
            })
        };
        match prompt {
            Prompt::Default => self.default_prompt_name.as_deref().map_or(Ok(""), named),
            Prompt::Query => named("query"),
            Prompt::Document => {
                Ok(["document", "passage", "corpus"].into_iter().find_map(find).unwrap_or(""))
            }
            Prompt::Named(name) => named(name),
            Prompt::Text(text) => Ok(text),
        }
    }
}

/// The settings of the text that goes into the transformer.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct InputSettings {
    pub max_seq_length: Option<usize>,
    pub query_length: Option<usize>,
    pub document_length: Option<usize>,
    pub do_lower_case: bool,
}

impl InputSettings {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        Self::file(files)?.map_or_else(|| Ok(Self::default()), |file| json::parse(&file))
    }

    /// Early models named the file after their architecture.
    pub fn file(files: &ModelFiles) -> Result<Option<FileBytes>> {
        ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"]
            .into_iter()
            .find_map(|family| files.find(&format!("sentence_{family}_config.json")).transpose())
            .transpose()
    }
}
