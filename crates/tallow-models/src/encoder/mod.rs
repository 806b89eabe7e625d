//! The BERT family (BERT, DistilBERT, RoBERTa, XLM-R, JinaBERT) and MPNet, as one transformer encoder.

mod batch;
mod block;
mod config;
mod forward;
mod head;

use tallow_core::{AttentionOptions, Dim, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_io::ModelSource;
use tallow_nn::{Alibi, Embedding, LayerNorm, Weights};

pub use batch::TokenBatch;
pub(crate) use batch::sub_batches;
use block::Block;
pub use config::EncoderConfig;
use config::Family;
pub(crate) use forward::Forward;
use forward::OwnForward;
pub(crate) use head::ClassificationHead;

use crate::Tokens;
use crate::checkpoint::load_weights;
use crate::named::Named;

/// A transformer encoder of the BERT family, from token ids to a hidden state for each token.
///
/// Its tensors have the names of transformers' base model.
#[derive(Tree, Clone)]
pub struct Encoder {
    embeddings: Embeddings,
    #[tree(flatten)]
    layers: Named<Vec<Block>>,
    /// MPNet's bias on attention scores, for each head and each bucket of distances.
    #[tree(rename = "encoder.relative_attention_bias")]
    relative_attention_bias: Option<Embedding>,
    #[tree(static)]
    config: EncoderConfig,
    path: LayerPath,
    #[tree(flatten)]
    own_forward: OwnForward,
}

impl Encoder {
    /// Loads the encoder of a model, without its tokenizer or any head.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let files = source.into().open()?;
        let config = EncoderConfig::load(&files)?;
        let weights = config.encoder_weights(&load_weights(&files, "")?);
        Self::new(&config, &weights).map_err(|error| error.context(files))
    }

    /// Builds the encoder from weights named as in transformers' base model.
    pub fn new(config: &EncoderConfig, weights: &Weights) -> Result<Self> {
        let fields = &config.fields;
        let (stack, list) = match config.family {
            Family::DistilBert => (weights.at("transformer"), "transformer.layer"),
            _ => (weights.at("encoder"), "encoder.layer"),
        };
        let blocks = |w: &Weights| {
            (0..fields.num_hidden_layers).map(|index| Block::new(config, &w.at(index))).collect()
        };
        let relative_bias = || {
            let buckets = fields.relative_attention_num_buckets.unwrap_or(32);
            Embedding::new(buckets, fields.num_attention_heads, &stack.at("relative_attention_bias"))
        };
        Ok(Self {
            embeddings: Embeddings::new(config, &weights.at("embeddings"))?,
            layers: Named::load(weights, list, blocks)?,
            relative_attention_bias: (config.family == Family::MpNet).then(relative_bias).transpose()?,
            config: config.clone(),
            path: stack.path(),
            own_forward: OwnForward::default(),
        })
    }

    /// The architecture and sizes.
    pub fn config(&self) -> &EncoderConfig {
        &self.config
    }

    /// The most tokens that a sequence may have.
    pub fn max_length(&self) -> usize {
        let first_position = self.config.position_origin().map_or(0, |padding| padding as usize + 1);
        self.config.fields.max_position_embeddings.saturating_sub(first_position)
    }

    /// The last hidden states, `[tokens, hidden]`, of the batch's sequences laid end to end.
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        let _span = layer_span!("encoder", &self.path);
        let mut attention = AttentionOptions::new().segments(&batch.boundaries);
        if let Some(by_distance) = self.bias_by_distance(batch.ids.dim(0)) {
            // The bias depends only on j - i, so row i of the matrix is a window on one row of values.
            attention = attention.mask(&by_distance.unfold(1, batch.ids.dim(0), 1).flip(1));
        }
        self.layers.iter().fold(self.embeddings.forward(batch), |x, layer| layer.forward(&x, &attention))
    }

    /// What each head adds to its scores, for each distance from `1 - tokens` to `tokens - 1`.
    fn bias_by_distance(&self, tokens: Dim) -> Option<Tensor> {
        if self.config.family == Family::Jina {
            let up_to_zero = Alibi::new(self.config.fields.num_attention_heads).bias(1, tokens).squeeze(1);
            return Some(up_to_zero.take(&(-Tensor::range(1 - tokens, tokens, 1).abs() + (tokens - 1)), 1));
        }
        let table = self.relative_attention_bias.as_ref()?.table().to_tensor();
        Some(table.transpose(0, 1).take(&batch::distance_buckets(tokens), 1))
    }

    /// Computes the last hidden states of each sequence, `[length, hidden]`, for any number of them.
    pub fn hidden_states(&self, sequences: &[Tokens]) -> Result<Vec<Tensor>> {
        let forward = self.own_forward.0.get_or_init(|| {
            let encoder = self.clone();
            Forward::new(move |batch| encoder.forward(batch))
        });
        let mut states = Vec::with_capacity(sequences.len());
        for sequences in sub_batches(sequences.iter().cloned().map(Ok)) {
            let (sequences, mut start) = (sequences?, 0);
            let hidden = forward.call(self.batch(&sequences)?)?;
            for Tokens { ids, .. } in &sequences {
                states.push(hidden.narrow(0, start, ids.len()));
                start += ids.len();
            }
        }
        Ok(states)
    }
}

#[derive(Tree, Clone)]
struct Embeddings {
    #[tree(rename = "word_embeddings")]
    words: Embedding,
    #[tree(rename = "position_embeddings")]
    positions: Option<Embedding>,
    #[tree(rename = "token_type_embeddings")]
    token_types: Option<Embedding>,
    #[tree(rename = "LayerNorm")]
    norm: LayerNorm,
    path: LayerPath,
}

impl Embeddings {
    fn new(config: &EncoderConfig, w: &Weights) -> Result<Self> {
        let table = |count, name| Embedding::new(count, config.hidden_size(), &w.at(name));
        let (types, has_positions) = (config.token_types(), config.family != Family::Jina);
        let positions = || table(config.fields.max_position_embeddings, "position_embeddings");
        Ok(Self {
            words: table(config.fields.vocab_size, "word_embeddings")?,
            positions: has_positions.then(positions).transpose()?,
            token_types: (types > 0).then(|| table(types, "token_type_embeddings")).transpose()?,
            norm: LayerNorm::new(config.hidden_size(), config.epsilon(), &w.at("LayerNorm"))?,
            path: w.path(),
        })
    }

    fn forward(&self, batch: &TokenBatch) -> Tensor {
        let _span = layer_span!("embeddings", &self.path);
        let mut x = self.words.forward(&batch.ids);
        if let Some(token_types) = &self.token_types {
            x += token_types.forward(&batch.type_ids);
        }
        if let Some(positions) = &self.positions {
            x += positions.forward(&batch.positions);
        }
        self.norm.forward(&x)
    }
}
