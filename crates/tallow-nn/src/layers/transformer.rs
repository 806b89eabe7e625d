//! The original transformer and its parts, over `[batch, positions, width]`.

use tallow_core::internal::op;
use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use crate::{
    Activation, AttentionMask, Context, Dropout, Init, LayerNorm, Linear, Module, MultiHeadAttention, Weights,
};

/// The sizes and choices of a transformer's layers. The defaults are PyTorch's.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformerOptions {
    width: usize,
    heads: usize,
    hidden: usize,
    dropout: f64,
    activation: Activation,
    norm_first: bool,
    eps: f64,
    has_bias: bool,
}

impl TransformerOptions {
    /// Layers of this `width`, whose feed-forward nets have `hidden` units.
    pub fn new(width: usize, heads: usize, hidden: usize) -> Self {
        Self {
            width,
            heads,
            hidden,
            dropout: 0.1,
            activation: Activation::Relu,
            norm_first: false,
            eps: 1e-5,
            has_bias: true,
        }
    }

    /// The probability of every dropout, in place of 0.1.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// The feed-forward nets' activation, in place of ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Normalises each branch's input, in place of the sum after it.
    pub fn norm_first(self, norm_first: bool) -> Self {
        Self { norm_first, ..self }
    }

    /// The norms' epsilon, in place of 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Whether linear layers and norms have biases, as they do by default.
    pub fn bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }

    fn norm(&self, weights: &Weights) -> Result<LayerNorm> {
        let new = if self.has_bias { LayerNorm::new } else { LayerNorm::without_bias };
        new(self.width, self.eps, weights)
    }

    fn attention(&self, weights: &Weights) -> Result<MultiHeadAttention> {
        Ok(MultiHeadAttention::build([self.width; 3], self.heads, self.has_bias, weights)?
            .dropout(self.dropout))
    }

    fn residual(&self, weights: &Weights) -> Result<Residual> {
        Ok(Residual {
            norm: self.norm(weights)?,
            dropout: Dropout::new(self.dropout),
            norm_first: self.norm_first,
        })
    }

    fn feed_forward(&self, weights: &Weights) -> Result<FeedForward> {
        let linear = if self.has_bias { Linear::new } else { Linear::without_bias };
        Ok(FeedForward {
            linear1: linear(self.width, self.hidden, &weights.at("linear1"))?,
            activation: self.activation,
            dropout: Dropout::new(self.dropout),
            linear2: linear(self.hidden, self.width, &weights.at("linear2"))?,
        })
    }
}

/// The norm, dropout and sum around a branch.
#[derive(Tree, Clone, Debug)]
struct Residual {
    #[tree(flatten)]
    norm: LayerNorm,
    dropout: Dropout,
    #[tree(static)]
    norm_first: bool,
}

impl Residual {
    fn around(
        &self,
        x: &Tensor,
        context: &mut Context,
        branch: impl FnOnce(&Tensor, &mut Context) -> Tensor,
    ) -> Tensor {
        let input = if self.norm_first { self.norm.forward(x) } else { x.clone() };
        let sum = self.dropout.forward(&branch(&input, context), context) + x;
        if self.norm_first { sum } else { self.norm.forward(&sum) }
    }
}

#[derive(Tree, Clone, Debug)]
struct FeedForward {
    linear1: Linear,
    activation: Activation,
    dropout: Dropout,
    linear2: Linear,
}

impl FeedForward {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let hidden = self.activation.forward(&self.linear1.forward(x));
        self.linear2.forward(&self.dropout.forward(&hidden, context))
    }
}

/// Self-attention, then a feed-forward net. As a [`Module`] it has no mask.
#[derive(Tree, Clone, Debug)]
pub struct TransformerEncoderLayer {
    self_attn: MultiHeadAttention,
    #[tree(flatten)]
    feed_forward: FeedForward,
    norm1: Residual,
    norm2: Residual,
    path: LayerPath,
}

impl TransformerEncoderLayer {
    /// Takes `self_attn`, `linear1`, `linear2`, `norm1` and `norm2` from `weights`.
    pub fn new(options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Ok(Self {
            self_attn: options.attention(&weights.at("self_attn"))?,
            feed_forward: options.feed_forward(weights)?,
            norm1: options.residual(&weights.at("norm1"))?,
            norm2: options.residual(&weights.at("norm2"))?,
            path: weights.path(),
        })
    }

    /// The output for `x`, with its shape.
    #[track_caller]
    pub fn encode(&self, x: &Tensor, mask: &AttentionMask, context: &mut Context) -> Tensor {
        let _span = layer_span!("encoder_layer", &self.path);
        op("encoder_layer", || {
            let x =
                self.norm1.around(x, context, |x, context| self.self_attn.attend_to_self(x, mask, context));
            Ok(self.norm2.around(&x, context, |x, context| self.feed_forward.forward(x, context)))
        })
    }
}

/// Self-attention, attention to an encoder's output, then a feed-forward net.
#[derive(Tree, Clone, Debug)]
pub struct TransformerDecoderLayer {
    self_attn: MultiHeadAttention,
    multihead_attn: MultiHeadAttention,
    #[tree(flatten)]
    feed_forward: FeedForward,
    norm1: Residual,
    norm2: Residual,
    norm3: Residual,
    path: LayerPath,
}

impl TransformerDecoderLayer {
    /// Takes what an encoder layer takes from `weights`, and `multihead_attn` and `norm3`.
    pub fn new(options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Ok(Self {
            self_attn: options.attention(&weights.at("self_attn"))?,
            multihead_attn: options.attention(&weights.at("multihead_attn"))?,
            feed_forward: options.feed_forward(weights)?,
            norm1: options.residual(&weights.at("norm1"))?,
            norm2: options.residual(&weights.at("norm2"))?,
            norm3: options.residual(&weights.at("norm3"))?,
            path: weights.path(),
        })
    }

    /// The output for `x`, which sees itself through `mask` and `memory` through `memory_mask`.
    #[track_caller]
    pub fn decode(
        &self,
        x: &Tensor,
        mask: &AttentionMask,
        memory: &Tensor,
        memory_mask: &AttentionMask,
        context: &mut Context,
    ) -> Tensor {
        let _span = layer_span!("decoder_layer", &self.path);
        op("decoder_layer", || {
            let x =
                self.norm1.around(x, context, |x, context| self.self_attn.attend_to_self(x, mask, context));
            let x = self.norm2.around(&x, context, |x, context| {
                self.multihead_attn.attend(x, memory, memory, memory_mask, context)
            });
            Ok(self.norm3.around(&x, context, |x, context| self.feed_forward.forward(x, context)))
        })
    }
}

/// Layers of one kind, and perhaps a norm after them.
#[derive(Tree, Clone, Debug)]
struct Stack<L> {
    layers: Vec<L>,
    norm: Option<LayerNorm>,
    path: LayerPath,
}

impl<L> Stack<L> {
    fn new(
        count: usize,
        has_norm: bool,
        options: &TransformerOptions,
        weights: &Weights,
        layer: fn(&TransformerOptions, &Weights) -> Result<L>,
    ) -> Result<Self> {
        Ok(Self {
            layers: (0..count)
                .map(|index| layer(options, &weights.at("layers").at(index)))
                .collect::<Result<_>>()?,
            norm: has_norm.then(|| options.norm(&weights.at("norm"))).transpose()?,
            path: weights.path(),
        })
    }

    fn run(&self, x: &Tensor, step: impl FnMut(Tensor, &L) -> Tensor) -> Result<Tensor> {
        let x = self.layers.iter().fold(x.clone(), step);
        Ok(self.norm.iter().fold(x, |x, norm| norm.forward(&x)))
    }
}

/// A stack of [`TransformerEncoderLayer`]s. As a [`Module`] it has no mask.
#[derive(Tree, Clone, Debug)]
pub struct TransformerEncoder(Stack<TransformerEncoderLayer>);

impl TransformerEncoder {
    /// Takes `layers.0`, `layers.1`, ... from `weights`.
    pub fn new(layers: usize, options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Stack::new(layers, false, options, weights, TransformerEncoderLayer::new).map(Self)
    }

    /// Also takes a last `norm`.
    pub fn with_norm(layers: usize, options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Stack::new(layers, true, options, weights, TransformerEncoderLayer::new).map(Self)
    }

    /// The output for `x`, with its shape.
    #[track_caller]
    pub fn encode(&self, x: &Tensor, mask: &AttentionMask, context: &mut Context) -> Tensor {
        let _span = layer_span!("encoder", &self.0.path);
        op("encoder", || self.0.run(x, |x, layer| layer.encode(&x, mask, context)))
    }
}

/// A stack of [`TransformerDecoderLayer`]s.
#[derive(Tree, Clone, Debug)]
pub struct TransformerDecoder(Stack<TransformerDecoderLayer>);

impl TransformerDecoder {
    /// Takes `layers.0`, `layers.1`, ... from `weights`.
    pub fn new(layers: usize, options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Stack::new(layers, false, options, weights, TransformerDecoderLayer::new).map(Self)
    }

    /// Also takes a last `norm`.
    pub fn with_norm(layers: usize, options: &TransformerOptions, weights: &Weights) -> Result<Self> {
        Stack::new(layers, true, options, weights, TransformerDecoderLayer::new).map(Self)
    }

    /// The output for `x`, which sees itself through `mask` and `memory` through `memory_mask`.
    #[track_caller]
    pub fn decode(
        &self,
        x: &Tensor,
        mask: &AttentionMask,
        memory: &Tensor,
        memory_mask: &AttentionMask,
        context: &mut Context,
    ) -> Tensor {
        let _span = layer_span!("decoder", &self.0.path);
        op("decoder", || self.0.run(x, |x, layer| layer.decode(&x, mask, memory, memory_mask, context)))
    }
}

/// An encoder and a decoder, each with a last norm.
#[derive(Tree, Clone, Debug)]
#[non_exhaustive]
pub struct Transformer {
    /// Reads the source.
    pub encoder: TransformerEncoder,
    /// Reads the target so far, and the encoder's output.
    pub decoder: TransformerDecoder,
}

impl Transformer {
    /// Takes `encoder` and `decoder` from `weights`.
    pub fn new(
        encoder_layers: usize,
        decoder_layers: usize,
        options: &TransformerOptions,
        weights: &Weights,
    ) -> Result<Self> {
        let weights = weights.clone().with_default_for_matrices(Init::GlorotUniform { gain: 1.0 });
        Ok(Self {
            encoder: TransformerEncoder::with_norm(encoder_layers, options, &weights.at("encoder"))?,
            decoder: TransformerDecoder::with_norm(decoder_layers, options, &weights.at("decoder"))?,
        })
    }

    /// Encodes `source` and decodes `target` against it. `source_mask` applies wherever the source gives the
    /// keys, so it suits padding. For anything else, call the two halves.
    #[track_caller]
    pub fn forward(
        &self,
        source: &Tensor,
        source_mask: &AttentionMask,
        target: &Tensor,
        target_mask: &AttentionMask,
        context: &mut Context,
    ) -> Tensor {
        let memory = self.encoder.encode(source, source_mask, context);
        self.decoder.decode(target, target_mask, &memory, source_mask, context)
    }
}

impl Module for TransformerEncoderLayer {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        self.encode(x, &AttentionMask::none(), context)
    }
}

impl Module for TransformerEncoder {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        self.encode(x, &AttentionMask::none(), context)
    }
}
