//! A conformer block: attention and a convolution, between two halves of a feed-forward layer.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Activation, Context, Dropout, LayerNorm, Linear, Module, Split, Weights};

use super::attention::{Attention, Positions};
use super::config::{ConformerConfig, Form};
use super::convolution::Convolution;
use crate::joined::Joined;
use crate::named::Named;

/// What a form calls a block's parts. Each part but the last has its norm's name first.
struct Names {
    first_half: [&'static str; 2],
    attention: [&'static str; 2],
    convolution: [&'static str; 2],
    second_half: [&'static str; 2],
    norm: &'static str,
}

const FAST: Names = Names {
    first_half: ["norm_feed_forward1", "feed_forward1"],
    attention: ["norm_self_att", "self_attn"],
    convolution: ["norm_conv", "conv"],
    second_half: ["norm_feed_forward2", "feed_forward2"],
    norm: "norm_out",
};

const PHI4: Names = Names {
    first_half: ["feed_forward_in.layer_norm", "feed_forward_in"],
    attention: ["layer_norm_att", "self_attn"],
    convolution: ["conv.layer_norm", "conv"],
    second_half: ["feed_forward_out.layer_norm", "feed_forward_out"],
    norm: "layer_norm",
};

#[derive(Tree, Clone)]
pub(super) struct Block {
    #[tree(flatten)]
    first_half: Branch<FeedForward>,
    #[tree(flatten)]
    attention: Branch<Attention>,
    #[tree(flatten)]
    convolution: Branch<Convolution>,
    #[tree(flatten)]
    second_half: Branch<FeedForward>,
    #[tree(flatten)]
    norm: Named<LayerNorm>,
    dropout: Dropout,
    path: LayerPath,
}

impl Block {
    pub fn new(config: &ConformerConfig, w: &Weights) -> Result<Self> {
        let (names, dropout) = match config.form {
            Form::Fast(_) => (FAST, 0.0),
            Form::Phi4(_) => (PHI4, config.dropout),
        };
        Ok(Self {
            first_half: Branch::new(config, w, names.first_half, FeedForward::new)?,
            attention: Branch::new(config, w, names.attention, Attention::new)?,
            convolution: Branch::new(config, w, names.convolution, Convolution::new)?,
            second_half: Branch::new(config, w, names.second_half, FeedForward::new)?,
            norm: norm(config, w, names.norm)?,
            dropout: Dropout::new(dropout),
            path: w.path(),
        })
    }

    /// `x` is `[batch, time, width]`, and `is_speech` is `[batch, time]`.
    pub fn forward(
        &self,
        x: Tensor,
        positions: &Positions,
        is_speech: Option<&Tensor>,
        context: &mut Context,
    ) -> Tensor {
        let _span = layer_span!("conformer_block", &self.path);
        let add_half = |x: Tensor, half: &Branch<FeedForward>, context: &mut Context| {
            self.dropout.forward(&half.part.forward(&half.norm.forward(&x), context), context) * 0.5 + x
        };
        let x = add_half(x, &self.first_half, context);
        let x = self.attention.part.forward(&self.attention.norm.forward(&x), positions) + x;
        let convolved = self.convolution.part.forward(&self.convolution.norm.forward(&x), is_speech, context);
        let x = self.dropout.forward(&convolved, context) + x;
        self.norm.forward(&add_half(x, &self.second_half, context))
    }
}

/// A part, and the norm before it.
#[derive(Tree, Clone)]
struct Branch<T> {
    #[tree(flatten)]
    norm: Named<LayerNorm>,
    #[tree(flatten)]
    part: Named<T>,
}

impl<T> Branch<T> {
    fn new(
        config: &ConformerConfig,
        w: &Weights,
        [norm_name, name]: [&'static str; 2],
        build: fn(&ConformerConfig, &Weights) -> Result<T>,
    ) -> Result<Self> {
        Ok(Self { norm: norm(config, w, norm_name)?, part: Named::load(w, name, |w| build(config, w))? })
    }
}

#[derive(Tree, Clone)]
struct FeedForward {
    #[tree(flatten)]
    up: Named<Joined>,
    #[tree(flatten)]
    down: Named<Linear>,
    #[tree(static)]
    activation: Activation,
    dropout: Dropout,
}

impl FeedForward {
    fn new(config: &ConformerConfig, w: &Weights) -> Result<Self> {
        let ConformerConfig { width, inner_width, activation, .. } = *config;
        let (up, down, parts) = match config.form {
            Form::Fast(_) => ("linear1", "linear2", 1),
            Form::Phi4(_) => ("gate_up_proj", "down_proj", 2),
        };
        let (inner, has_bias) = (Split::even(inner_width, w.group()), config.has_linear_bias());
        Ok(Self {
            up: Named::load(w, up, |w| Joined::new(width, &vec![inner.clone(); parts], has_bias, w))?,
            down: Named::load(w, down, |w| Linear::row_parallel(&inner, width, has_bias, w))?,
            activation,
            dropout: Dropout::new(config.inner_dropout),
        })
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let inner = match &self.up.forward(x)[..] {
            [values, gates] => values * self.activation.forward(gates),
            only => self.activation.forward(&only[0]),
        };
        self.down.forward(&self.dropout.forward(&inner, context))
    }
}

fn norm(config: &ConformerConfig, w: &Weights, name: &'static str) -> Result<Named<LayerNorm>> {
    Named::load(w, name, |w| LayerNorm::new(config.width, 1e-5, w))
}
