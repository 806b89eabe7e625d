//! An encoder's `config.json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use tallow_core::Result;
use tallow_io::{FileBytes, ModelFiles};
use tallow_nn::Weights;

use crate::activation::Activation;
use crate::errors::{damaged, unsupported};
use crate::json;
use crate::projections::head_depth;

/// The architectures differ in their weights' names and in how they tell a token its position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Bert,
    DistilBert,
    Roberta,
    MpNet,
    /// BERT with ALiBi in place of a table of positions.
    Jina,
}

/// JinaBERT's kinds of feed-forward net.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum FeedForwardType {
    Original,
    Geglu,
    Reglu,
}

/// The architecture and sizes of an [`Encoder`](crate::Encoder).
#[derive(Clone, Debug, PartialEq)]
pub struct EncoderConfig {
    pub(crate) family: Family,
    pub(crate) fields: Fields,
}

/// The file's fields, under BERT's names or DistilBERT's.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub(crate) struct Fields {
    pub vocab_size: usize,
    #[serde(alias = "dim")]
    pub hidden_size: usize,
    #[serde(alias = "hidden_dim")]
    pub intermediate_size: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    #[serde(alias = "activation")]
    pub hidden_act: Option<Activation>,
    layer_norm_eps: Option<f64>,
    type_vocab_size: Option<usize>,
    pad_token_id: Option<u32>,
    pub relative_attention_num_buckets: Option<usize>,
    position_embedding_type: Option<String>,
    feed_forward_type: Option<FeedForwardType>,
    is_decoder: Option<bool>,

    architectures: Option<Vec<String>>,
    id2label: Option<BTreeMap<usize, String>>,
    num_labels: Option<u16>,
    pub problem_type: Option<String>,
}

impl EncoderConfig {
    /// Reads the model's `config.json`.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        Self::parse(&files.get("config.json")?)
    }

    /// The width of a token's hidden state.
    pub fn hidden_size(&self) -> usize {
        self.fields.hidden_size
    }

    /// The encoder's part of a checkpoint's `weights`, which a task's head pushes under a prefix.
    pub(crate) fn encoder_weights(&self, weights: &Weights) -> Weights {
        let prefixed = weights.at(match self.family {
            Family::Bert | Family::Jina => "bert",
            Family::DistilBert => "distilbert",
            Family::Roberta => "roberta",
            Family::MpNet => "mpnet",
        });
        if prefixed.contains("embeddings.word_embeddings.weight") { prefixed } else { weights.clone() }
    }

    fn parse(file: &FileBytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            model_type: String,
        }

        let name = file.name();
        let family = match json::parse::<Kind>(file)?.model_type.as_str() {
            "bert" => Family::Bert,
            "distilbert" => Family::DistilBert,
            "roberta" | "xlm-roberta" | "camembert" => Family::Roberta,
            "mpnet" => Family::MpNet,
            other => {
                let known = "bert, distilbert, roberta, xlm-roberta, camembert and mpnet";
                return Err(unsupported(name, format!("model type `{other}` isn't one of {known}")));
            }
        };
        let fields: Fields = json::parse(file)?;
        let family = match fields.position_embedding_type.as_deref() {
            None | Some("absolute") => family,
            Some("alibi") if family == Family::Bert => Family::Jina,
            Some(kind) => {
                return Err(unsupported(name, format!("position_embedding_type `{kind}` isn't supported")));
            }
        };
        if fields.is_decoder == Some(true) {
            return Err(unsupported(name, "the model is a decoder, not an encoder"));
        }
        head_depth(fields.hidden_size, fields.num_attention_heads).map_err(|cause| damaged(name, cause))?;
        if fields.id2label.as_ref().is_some_and(|labels| labels.keys().copied().ne(0..labels.len())) {
            return Err(damaged(name, "id2label doesn't number its labels 0, 1, 2, ..."));
        }
        Ok(Self { family, fields })
    }

    pub(crate) fn epsilon(&self) -> f64 {
        self.fields.layer_norm_eps.filter(|_| self.family != Family::DistilBert).unwrap_or(1e-12)
    }

    /// The activation of the gate, if the feed-forward nets have one.
    pub(crate) fn gate(&self) -> Option<Activation> {
        match self.fields.feed_forward_type.filter(|_| self.family == Family::Jina)? {
            FeedForwardType::Original => None,
            FeedForwardType::Geglu => Some(Activation::Gelu),
            FeedForwardType::Reglu => Some(Activation::Relu),
        }
    }

    pub(crate) fn token_types(&self) -> usize {
        match self.family {
            Family::Bert | Family::Jina | Family::Roberta => self.fields.type_vocab_size.unwrap_or(2),
            Family::DistilBert | Family::MpNet => 0,
        }
    }

    /// The padding token, in the families whose positions start after its id.
    pub(crate) fn position_origin(&self) -> Option<u32> {
        match self.family {
            Family::Bert | Family::DistilBert | Family::Jina => None,
            Family::Roberta => Some(self.fields.pad_token_id.unwrap_or(1)),
            Family::MpNet => Some(1),
        }
    }

    /// The names of a head's outputs.
    pub(crate) fn labels(&self) -> Vec<String> {
        match &self.fields.id2label {
            Some(labels) => labels.values().cloned().collect(),
            None => (0..self.fields.num_labels.unwrap_or(2)).map(|id| format!("LABEL_{id}")).collect(),
        }
    }

    /// Refuses a model trained for another task, whose weights might fit and give nonsense.
    pub(crate) fn expect_head(&self, files: &ModelFiles, head: &str) -> Result<()> {
        match self.fields.architectures.as_deref() {
            Some(all @ [first, ..]) if !all.iter().any(|name| name.ends_with(head)) => {
                Err(unsupported(files, format!("the model is a {first}, and this task needs a {head} model")))
            }
            _ => Ok(()),
        }
    }
}
