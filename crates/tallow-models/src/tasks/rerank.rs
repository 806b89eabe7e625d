//! Documents in order of how well they answer a query.

use std::fmt;

use serde::Deserialize;
use tallow_core::{Result, Tensor};
use tallow_io::{ModelFiles, ModelSource};

use super::encoding::Scorer;
use crate::activation::Activation;
use crate::encoder::ClassificationHead;
use crate::errors::unsupported;
use crate::sentence::{InputSettings, ModelSettings, ModuleList};
use crate::{EncoderConfig, Prompt, Tokenizer, json, stage};

/// Scores documents against a query, as sentence-transformers' `CrossEncoder` does.
///
/// ```
/// # use tallow_models::Reranker;
/// let reranker = Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let ranked = reranker.rerank("What do cats eat?", &["Rain is wet.", "Cats eat fish."])?;
/// assert_eq!(ranked[0].index, 1);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Reranker {
    scorer: Scorer,
    activation: Activation,
    prompt: String,
}

/// One document's result.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranked {
    /// The document's place in the input.
    pub index: usize,
    /// Higher is better. The model's files say whether this is a logit or its sigmoid.
    pub score: f32,
    /// The model's output before any activation.
    pub logit: f32,
    /// Whether the query and the document were too long together, and were cut.
    pub truncated: bool,
}

impl Reranker {
    /// A small, fast model for English.
    pub const DEFAULT_MODEL: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

    /// Loads a cross-encoder: a sequence classifier with one output.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let config = EncoderConfig::load(&files)?;
        config.expect_head(&files, "SequenceClassification")?;
        let labels = config.labels().len();
        if labels != 1 {
            return Err(unsupported(
                files,
                format!("the model has {labels} outputs, and a reranker has one"),
            ));
        }
        let (settings, input) = match ModuleList::load(&files)? {
            Some(modules) => {
                modules.expect_transformer_alone(&files)?;
                (ModelSettings::load(&files)?, InputSettings::load(&files)?)
            }
            None => Default::default(),
        };
        let activation = settings.activation_fn.map_or_else(|| configured_activation(&files), Ok)?;
        let prompt = settings.prompt(&Prompt::Default)?.to_owned();
        let scorer =
            Scorer::load(&files, &config, &input, ClassificationHead::new, ClassificationHead::forward)?;
        Ok(Self { scorer, activation, prompt })
    }

    /// This reranker with pairs cut at `max_length` tokens, or at the most that the model takes.
    #[must_use]
    pub fn with_max_length(mut self, max_length: usize) -> Self {
        self.scorer.max_length = max_length.min(self.scorer.encoder.max_length());
        self
    }

    /// Scores each document, best first. Equal scores keep their order.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        let query = [&self.prompt, query].concat();
        let encode = |document| self.tokenizer().encode_pair(&query, document, self.max_length());
        let pairs = documents.iter().map(AsRef::as_ref).map(encode);
        let outputs = self.scorer.run(pairs, |tokens, logit| (logit[0], tokens.truncated))?;
        let logits = Tensor::from_vec(outputs.iter().map(|output| output.0).collect(), [outputs.len()]);
        let scores = self.activation.apply(&logits).to_vec::<f32>()?;
        let rank = |(index, (score, (logit, truncated)))| Ranked { index, score, logit, truncated };
        let mut ranked: Vec<_> = scores.into_iter().zip(outputs).enumerate().map(rank).collect();
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(ranked)
    }

    /// The number of tokens at which a query and a document together are cut.
    pub fn max_length(&self) -> usize {
        self.scorer.max_length
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.scorer.tokenizer
    }
}

/// The activation in `config.json`, where sentence-transformers has kept it under two names.
fn configured_activation(files: &ModelFiles) -> Result<Activation> {
    #[derive(Deserialize)]
    struct Config {
        sentence_transformers: Option<ModelSettings>,
        sbert_ce_default_activation_function: Option<Activation>,
    }

    let config: Config = json::parse(&files.get("config.json")?)?;
    let current = config.sentence_transformers.and_then(|settings| settings.activation_fn);
    Ok(current.or(config.sbert_ce_default_activation_function).unwrap_or(Activation::Sigmoid))
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reranker").field("max_length", &self.max_length()).finish_non_exhaustive()
    }
}
