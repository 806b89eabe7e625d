//! Whisper's encoder and decoder, with transformers' names for their weights.

use serde::Deserialize;
use tallow_core::{AttentionOptions, DType, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Conv1d, Embedding, KvCache, LayerNorm, Linear, Weights};

use crate::activation::Activation;
use crate::errors::damaged;
use crate::projections::{Projections, head_depth};

const NORM_EPS: f64 = 1e-5;

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Config {
    pub vocab_size: usize,
    pub num_mel_bins: usize,
    pub max_source_positions: usize,
    pub max_target_positions: usize,
    d_model: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    encoder_ffn_dim: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
    decoder_ffn_dim: usize,
    activation_function: Activation,
}

/// The keys and values of the audio for one layer of the decoder, each `[1, heads, positions, depth]`.
#[derive(Tree, Clone)]
pub(super) struct Memory {
    keys: Tensor,
    values: Tensor,
}

pub(super) struct Encoder {
    convs: [Conv1d; 2],
    positions: Tensor,
    layers: Vec<Layer>,
    norm: LayerNorm,
}

impl Encoder {
    pub fn new(config: &Config, weights: &Weights) -> Result<Self> {
        let width = config.d_model;
        let conv =
            |inputs, name| Conv1d::new(inputs, width, [3], &weights.at(name)).map(|conv| conv.padding(1));
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            Layer::new(config, config.encoder_attention_heads, config.encoder_ffn_dim, &weights)
        };
        Ok(Self {
            convs: [conv(config.num_mel_bins, "conv1")?, conv(width, "conv2")?.stride(2)],
            positions: weights.get("embed_positions.weight", [config.max_source_positions, width])?,
            layers: (0..config.encoder_layers).map(layer).collect::<Result<_>>()?,
            norm: LayerNorm::new(width, NORM_EPS, &weights.at("layer_norm"))?,
        })
    }

    /// Maps `[1, frames, bands]` to `[1, frames / 2, width]`.
    pub fn forward(&self, features: &Tensor) -> Tensor {
        let convolved = self.convs.iter().fold(features.t(), |x, conv| conv.forward(&x).gelu());
        let encoded = self.layers.iter().fold(convolved.t().contiguous() + &self.positions, |x, layer| {
            let _span = layer_span!("encoder_layer", &layer.path);
            let Attention { norm, projections } = &layer.attention;
            layer.feed_forward(projections.attend_to_self(&norm.forward(&x)) + x)
        });
        self.norm.forward(&encoded)
    }
}

pub(super) struct Decoder {
    tokens: Embedding,
    positions: Tensor,
    /// Each with its attention to the audio.
    layers: Vec<(Layer, Attention)>,
    norm: LayerNorm,
    /// Absent where the token embeddings are the output layer.
    head: Option<Linear>,
    heads: usize,
    depth: usize,
}

impl Decoder {
    /// `head` holds the output layer, if the model has one of its own.
    pub fn new(config: &Config, weights: &Weights, head: &Weights) -> Result<Self> {
        let (width, heads) = (config.d_model, config.decoder_attention_heads);
        if config.decoder_layers == 0 {
            return Err(damaged("config.json", "the decoder has no layers"));
        }
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let layer = Layer::new(config, heads, config.decoder_ffn_dim, &weights)?;
            Ok((layer, Attention::new(width, heads, "encoder_attn", &weights)?))
        };
        Ok(Self {
            tokens: Embedding::new(config.vocab_size, width, &weights.at("embed_tokens"))?,
            positions: weights.get("embed_positions.weight", [config.max_target_positions, width])?,
            layers: (0..config.decoder_layers).map(layer).collect::<Result<_>>()?,
            norm: LayerNorm::new(width, NORM_EPS, &weights.at("layer_norm"))?,
            head: head
                .contains("weight")
                .then(|| Linear::without_bias(width, config.vocab_size, head))
                .transpose()?,
            heads,
            depth: width / heads,
        })
    }

    /// Every token reads all of this, so each head's part is contiguous, and `dtype` may be a half.
    pub fn memories(&self, encoded: &Tensor, dtype: DType) -> Vec<Memory> {
        let memory = |(_, to_audio): &(Layer, Attention)| {
            let (keys, values) = to_audio.projections.keys_and_values(encoded);
            Memory { keys, values }.map_tensors(|x| x.cast(dtype).contiguous())
        };
        self.layers.iter().map(memory).collect()
    }

    /// The caches of one empty sequence.
    pub fn new_caches(&self) -> Vec<KvCache> {
        self.layers.iter().map(|_| KvCache::new(1, self.heads, self.depth, DType::F32)).collect()
    }

    /// Continues each sequence with its token in `ids`, `[sequences]`, and gives `[sequences, vocab]` logits.
    pub fn step(&self, caches: Vec<KvCache>, memories: &[Memory], ids: &Tensor) -> (Vec<KvCache>, Tensor) {
        let mut x = self.tokens.forward(&ids.unsqueeze(1)) + self.positions.narrow(0, caches[0].length(), 1);
        let (mut grown, options) = (Vec::new(), AttentionOptions::new());
        for (((layer, to_audio), cache), audio) in self.layers.iter().zip(caches).zip(memories) {
            let _span = layer_span!("decoder_layer", &layer.path);
            let (to_self, normalised) = (&layer.attention.projections, layer.attention.norm.forward(&x));
            let (keys, values) = to_self.keys_and_values(&normalised);
            let cache = cache.append(&keys, &values);
            x = to_self.attend(&normalised, &cache.keys(), &cache.values()) + x;
            grown.push(cache);

            // As query heads that share a key head, all the sequences read the audio's keys and values once.
            let Attention { norm, projections: to_audio } = to_audio;
            let queries = to_audio.queries(&norm.forward(&x)).transpose(0, 1);
            let shared =
                queries.reshape((1, -1, 1, self.depth)).attention(&audio.keys, &audio.values, &options);
            x = layer.feed_forward(to_audio.output(&shared.reshape(queries.all_dims()).transpose(0, 1)) + x);
        }
        let x = self.norm.forward(&x).squeeze(1);
        (grown, self.head.as_ref().map_or_else(|| self.tokens.project(&x), |head| head.forward(&x)))
    }
}

/// Self-attention and a feed-forward network.
struct Layer {
    attention: Attention,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
    activation: Activation,
    path: LayerPath,
}

impl Layer {
    fn new(config: &Config, heads: usize, hidden: usize, weights: &Weights) -> Result<Self> {
        let width = config.d_model;
        Ok(Self {
            attention: Attention::new(width, heads, "self_attn", weights)?,
            norm: LayerNorm::new(width, NORM_EPS, &weights.at("final_layer_norm"))?,
            up: Linear::new(width, hidden, &weights.at("fc1"))?,
            down: Linear::new(hidden, width, &weights.at("fc2"))?,
            activation: config.activation_function,
            path: weights.path(),
        })
    }

    fn feed_forward(&self, x: Tensor) -> Tensor {
        self.down.forward(&self.activation.apply(&self.up.forward(&self.norm.forward(&x)))) + x
    }
}

/// The projections around attention, and the norm before it.
struct Attention {
    norm: LayerNorm,
    projections: Projections,
}

impl Attention {
    fn new(width: usize, heads: usize, name: &str, layer: &Weights) -> Result<Self> {
        head_depth(width, heads).map_err(|cause| damaged("config.json", cause))?;
        let layers = [("q_proj", true), ("k_proj", false), ("v_proj", true), ("out_proj", true)];
        Ok(Self {
            norm: LayerNorm::new(width, NORM_EPS, &layer.at(format_args!("{name}_layer_norm")))?,
            projections: Projections::new(width, heads, layers, &layer.at(name))?,
        })
    }
}
