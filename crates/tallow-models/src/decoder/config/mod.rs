//! A decoder's architecture and sizes, whichever file they came from.

mod gguf;
mod settings;
mod transformers;

use tallow_core::{Dim, Result};
use tallow_io::ModelFiles;

use super::exceeds;
use super::family::Family;
use super::rotary::{Rotary, Scaling, is_positive};
use crate::activation::Activation;
use crate::checkpoint::find_gguf;
pub(super) use gguf::ROPE_TENSORS;

/// The architecture and sizes of a [`Decoder`](crate::Decoder).
#[derive(Clone, Debug, PartialEq)]
pub struct DecoderConfig {
    pub(super) family: Family,
    pub(super) vocab_size: usize,
    pub(super) context_length: usize,
    pub(super) width: usize,
    pub(super) mlp_width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    /// The width of one head.
    pub(super) depth: usize,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) biases: Biases,
    /// Whether the token embeddings are also the output layer.
    pub(super) is_tied: bool,
    pub(super) score_scale: f64,
    /// Whether layer `i` also divides its scores by `i + 1`.
    pub(super) divides_scores_by_layer: bool,
    pub(super) score_cap: Option<f64>,
    pub(super) logit_cap: Option<f64>,
    /// How many tokens a local layer sees, the current one included.
    pub(super) window: Option<usize>,
    /// Whether each layer is local.
    pub(super) local_layers: Vec<bool>,
    /// GPT-2 has none, and learns a vector for each position.
    pub(super) rotary: Option<Rotary>,
    /// That of the local layers, if they have their own.
    pub(super) local_rotary: Option<Rotary>,
    /// Whether the rows of queries and keys put the features that turn together side by side.
    pub(super) is_interleaved: bool,
}

/// Which linear layers have a bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Biases {
    pub projections: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

impl DecoderConfig {
    /// Reads the model's `config.json`, or its GGUF file's metadata.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        match find_gguf(files)? {
            Some(file) => Self::from_gguf(&file).map_err(|error| error.context(files)),
            None => Self::from_json(files),
        }
    }

    pub(super) fn from_json(files: &ModelFiles) -> Result<Self> {
        transformers::read(&files.get("config.json")?)
    }

    /// How many logits each token gets. It can be more than the tokenizer has tokens.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// The most tokens that a sequence may have.
    pub fn context_length(&self) -> usize {
        self.context_length
    }

    /// Whether a sequence of `length` tokens turns all of them by LongRoPE's second set of frequencies.
    pub(super) fn is_long(&self, length: impl Into<Dim>) -> bool {
        match self.rotary.as_ref().map(|rotary| &rotary.scaling) {
            Some(&Scaling::ByLength { trained_length, .. }) => exceeds(length.into(), trained_length),
            _ => false,
        }
    }

    /// What each setting's own range doesn't rule out.
    fn validate(&self) -> Result<(), String> {
        let Self { heads, kv_heads, layers, .. } = *self;
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!("{heads} heads don't share {kv_heads} key-value heads evenly"));
        }
        if self.local_layers.len() != layers {
            return Err(format!("there are {} layer types for {layers} layers", self.local_layers.len()));
        }
        if self.window.is_none() && self.local_layers.contains(&true) {
            return Err("there are sliding layers but no sliding window".into());
        }
        if !(self.epsilon == 0.0 || is_positive(self.epsilon)) {
            return Err(format!("the norms' epsilon can't be {}", self.epsilon));
        }
        self.rotary.iter().chain(&self.local_rotary).try_for_each(|rotary| rotary.validate(self.depth))
    }
}

/// Local layers, of which every `period`th is global instead.
fn alternating(layers: usize, period: Option<usize>) -> Vec<bool> {
    (1..=layers).map(|number| period.is_none_or(|period| !number.is_multiple_of(period))).collect()
}
