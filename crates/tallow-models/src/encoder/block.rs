//! One layer of the encoder: self-attention, then a feed-forward net, each added back and normalised.

use tallow_core::{AttentionOptions, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{LayerNorm, Linear, Weights};

use super::config::{EncoderConfig, Family};
use crate::activation::Activation;
use crate::named::Named;
use crate::projections::Projections;

#[derive(Tree, Clone)]
pub(super) struct Block {
    attention: SelfAttention,
    #[tree(flatten)]
    attention_norm: Named<LayerNorm>,
    #[tree(flatten)]
    up: Named<Linear>,
    #[tree(static)]
    activation: Activation,
    /// Whether `up` is twice as wide, and its activated first half multiplies its second.
    #[tree(static)]
    is_gated: bool,
    #[tree(flatten)]
    down: Named<Linear>,
    #[tree(flatten)]
    output_norm: Named<LayerNorm>,
    path: LayerPath,
}

impl Block {
    pub fn new(config: &EncoderConfig, w: &Weights) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size(), config.fields.intermediate_size);
        let is_gated = config.gate().is_some();
        let [attention_norm, up, down, output_norm] = match config.family {
            _ if is_gated => ["attention.output.LayerNorm", "mlp.gated_layers", "mlp.wo", "mlp.layernorm"],
            Family::Bert | Family::Jina | Family::Roberta => {
                ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
            }
            Family::MpNet => {
                ["attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
            }
            Family::DistilBert => ["sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"],
        };
        let norm = |w: &Weights| LayerNorm::new(hidden, config.epsilon(), w);
        Ok(Self {
            attention: SelfAttention::new(config, &w.at("attention"))?,
            attention_norm: Named::load(w, attention_norm, norm)?,
            up: Named::load(w, up, |w| match is_gated {
                true => Linear::without_bias(hidden, inner.saturating_mul(2), w),
                false => Linear::new(hidden, inner, w),
            })?,
            activation: config.gate().or(config.fields.hidden_act).unwrap_or(Activation::Gelu),
            is_gated,
            down: Named::load(w, down, |w| Linear::new(inner, hidden, w))?,
            output_norm: Named::load(w, output_norm, norm)?,
            path: w.path(),
        })
    }

    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let _span = layer_span!("block", &self.path);
        let x = self.attention_norm.forward(&(self.attention.forward(x, options) + x));
        let inner = if self.is_gated {
            let [gate, value] = self.up.forward(&x).chunk(-1);
            self.activation.apply(&gate) * value
        } else {
            self.activation.apply(&self.up.forward(&x))
        };
        self.output_norm.forward(&(self.down.forward(&inner) + &x))
    }
}

#[derive(Tree, Clone)]
struct SelfAttention {
    #[tree(flatten)]
    projections: Projections,
    path: LayerPath,
}

impl SelfAttention {
    fn new(config: &EncoderConfig, w: &Weights) -> Result<Self> {
        let names = match config.family {
            Family::Bert | Family::Jina | Family::Roberta => {
                ["self.query", "self.key", "self.value", "output.dense"]
            }
            Family::MpNet => ["attn.q", "attn.k", "attn.v", "attn.o"],
            Family::DistilBert => ["q_lin", "k_lin", "v_lin", "out_lin"],
        };
        let (width, heads) = (config.hidden_size(), config.fields.num_attention_heads);
        Ok(Self {
            projections: Projections::new(width, heads, names.map(|name| (name, true)), w)?,
            path: w.path(),
        })
    }

    fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let _span = layer_span!("attention", &self.path);
        self.projections.attend_unpadded(x, options)
    }
}
