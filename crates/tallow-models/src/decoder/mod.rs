//! Llama, Mistral, Qwen, Gemma, Phi-3 and GPT-2, as one transformer decoder.
//!
//! `stored` reads a model's files into a configuration (`config`) and tensors with transformers' names.
//! `gguf` translates those tensors from and to llama.cpp's. `runner` compiles the decoder for generation.

mod attention;
mod block;
mod config;
mod family;
mod gguf;
mod norm;
mod options;
mod perplexity;
mod quantization;
mod quantize;
mod rotary;
mod runner;
mod stored;

use std::fmt;

use tallow_core::{DType, Dim, Error, Group, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_io::{Gguf, ModelFiles, ModelSource};
use tallow_nn::{Embedding, KvCache, Linear, Split, Weights};

use attention::Continued;
use block::Block;
pub use config::DecoderConfig;
use norm::Norm;
pub use options::DecoderOptions;
pub use perplexity::{Perplexity, PerplexityOptions};
pub use quantization::Quantization;
pub use quantize::quantize;
use rotary::Rotary;
pub use runner::{DecoderCache, DecoderRunner};
use stored::StoredDecoder;

use crate::checkpoint::find_gguf;
use crate::errors::invalid;
use crate::named::Named;

/// A transformer decoder, from token ids to the logits of the token after each.
///
/// Its tensors have the names of transformers' causal language model. Matrices stay in the type that they
/// are stored in, and all else is `f32`. To generate with it, see [`DecoderRunner`].
///
/// ```no_run
/// # use tallow_core::*;
/// # use tallow_models::*;
/// let decoder = Decoder::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let logits = decoder.forward(&Tensor::new([[504, 3575, 282]]));
/// assert_eq!(logits.shape()?, [1, 3, decoder.config().vocab_size()]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone)]
pub struct Decoder {
    #[tree(flatten)]
    body: Named<Body>,
    /// Absent where the token embeddings are the output layer.
    lm_head: Option<Linear>,
    #[tree(static)]
    config: DecoderConfig,
    /// The tokens whose rows each rank holds.
    #[tree(static)]
    vocabulary: Split,
}

#[derive(Tree, Clone)]
struct Body {
    #[tree(flatten)]
    tokens: Named<Embedding>,
    #[tree(rename = "wpe")]
    positions: Option<Embedding>,
    #[tree(flatten)]
    blocks: Named<Vec<Block>>,
    #[tree(flatten)]
    norm: Named<Norm>,
    path: LayerPath,
}

/// The tokens of one pass through the model.
struct Pass<'a> {
    /// `[batch, time]`.
    ids: Tensor,
    /// `[time]`.
    positions: Tensor,
    /// See [`DecoderConfig::is_long`].
    is_long: bool,
    /// The sequences that the tokens continue, if any: each one's caches and its number of new tokens.
    sequences: &'a mut [(Vec<KvCache>, Dim)],
    /// The places in time whose logits are wanted, unless all are.
    wanted: Option<Tensor>,
}

impl Decoder {
    /// Loads a model from the hub, a folder or a GGUF file, without its tokenizer.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::load_with(source, &DecoderOptions::new())
    }

    /// Like [`load`](Self::load), with another type for the matrices or with an adapter.
    pub fn load_with(source: impl Into<ModelSource>, options: &DecoderOptions) -> Result<Self> {
        let files = source.into().open()?;
        Self::read(&files, find_gguf(&files)?.as_ref(), options)
    }

    pub(crate) fn read(files: &ModelFiles, gguf: Option<&Gguf>, options: &DecoderOptions) -> Result<Self> {
        StoredDecoder::read(files, gguf)?.build(options)
    }

    /// Builds the decoder from weights named as in transformers.
    ///
    /// Every linear layer's matrix is `[outputs, inputs]`, also GPT-2's, whose files hold the transposes.
    /// With [`Weights::with_group`], each rank holds a part of every matrix, and all must make the same calls.
    pub fn new(config: &DecoderConfig, weights: &Weights) -> Result<Self> {
        let vocabulary = Split::even(config.vocab_size, weights.group());
        let head = || Linear::column_parallel(config.width, &vocabulary, false, &weights.at("lm_head"));
        Ok(Self {
            body: Named::load(weights, config.family.names().body, |weights| {
                Body::new(config, &vocabulary, weights)
            })?,
            lm_head: (!config.is_tied).then(head).transpose()?,
            config: config.clone(),
            vocabulary,
        })
    }

    /// The architecture and sizes.
    pub fn config(&self) -> &DecoderConfig {
        &self.config
    }

    /// The ranks that it is spread over.
    pub fn group(&self) -> &Group {
        self.vocabulary.group()
    }

    /// How many key-value heads this rank has in each layer.
    fn own_kv_heads(&self) -> usize {
        self.body.blocks.first().map_or(0, Block::own_kv_heads)
    }

    /// Maps integer `ids`, `[batch, time]`, to `f32` logits, `[batch, time, vocab]`.
    ///
    /// A token sees only those before it, so padding at the end of a row changes nothing else.
    pub fn forward(&self, ids: &Tensor) -> Tensor {
        let [_, time] = ids.dims();
        if exceeds(time, self.config.context_length) {
            return self.past_the_context(time).into();
        }
        let (positions, is_long) = (Tensor::arange(time), self.config.is_long(time));
        self.logits(Pass { ids: ids.clone(), positions, is_long, sequences: &mut [], wanted: None })
    }

    fn logits(&self, Pass { ids, positions, is_long, sequences, wanted }: Pass) -> Tensor {
        let (body, config) = (&*self.body, &self.config);
        let _span = layer_span!("decoder", &body.path);
        let rotation =
            |rotary: &Rotary| rotary.rope(is_long).interleaved(config.is_interleaved).at(&positions);
        let [global, local] =
            [&config.rotary, &config.local_rotary].map(|rotary| rotary.as_ref().map(rotation));

        let mut x = body.tokens.forward(&ids).cast(DType::F32);
        if config.family.is_gemma() {
            x *= (config.width as f64).sqrt();
        }
        if let Some(table) = &body.positions {
            x += table.forward(&positions).cast(DType::F32);
        }
        for (layer, block) in body.blocks.iter().enumerate() {
            let rotation = local.as_ref().filter(|_| config.local_layers[layer]).or(global.as_ref());
            let continued = sequences
                .iter_mut()
                .map(|(caches, count)| Continued { cache: &mut caches[layer], new_tokens: *count });
            x = block.forward(
                &x,
                rotation,
                continued.collect(),
                wanted.as_ref().filter(|_| layer + 1 == config.layers),
            );
        }
        let x = body.norm.forward(&x);
        let logits = match &self.lm_head {
            Some(head) => self.vocabulary.gather(&head.forward(&x)),
            None => body.tokens.project(&x),
        };
        soft_capped(logits, config.logit_cap)
    }

    fn past_the_context(&self, length: impl fmt::Display) -> Error {
        let cause =
            format!("{length} tokens are more than the model's context of {}", self.config.context_length);
        invalid(cause)
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("config", &self.config).finish_non_exhaustive()
    }
}

impl Body {
    fn new(config: &DecoderConfig, vocabulary: &Split, weights: &Weights) -> Result<Self> {
        let (names, width) = (config.family.names(), config.width);
        let positions = || Embedding::new(config.context_length, width, &weights.at("wpe"));
        let blocks =
            |w: &Weights| (0..config.layers).map(|layer| Block::new(config, layer, &w.at(layer))).collect();
        Ok(Self {
            tokens: Named::load(weights, names.tokens, |w| Embedding::sharded(vocabulary, width, w))?,
            positions: config.rotary.is_none().then(positions).transpose()?,
            blocks: Named::load(weights, names.blocks, blocks)?,
            norm: Named::load(weights, names.final_norm, |w| Norm::new(config, width, w))?,
            path: weights.path(),
        })
    }
}

/// Squeezes `x` smoothly into `-cap..cap`.
fn soft_capped(x: Tensor, cap: Option<f64>) -> Tensor {
    cap.into_iter().fold(x, |x, cap| (x / cap).tanh() * cap)
}

/// Whether `size` is above `limit`. A shapeless trace is tied to the answer, and not to the size.
fn exceeds(size: Dim, limit: usize) -> bool {
    (size - limit).max(0).min(1).get() == Ok(1)
}
