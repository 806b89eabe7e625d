//! One layer of a decoder: attention and then a feed-forward network, each added to its input.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Linear, Rotation, Split, Weights};

use super::DecoderConfig;
use super::attention::{Continued, SelfAttention};
use super::family::Family;
use super::norm::{Norm, normalised};
use crate::activation::Activation;
use crate::joined::Joined;
use crate::named::Named;

#[derive(Tree, Clone)]
pub(super) struct Block {
    #[tree(flatten)]
    attention_norm: Named<Norm>,
    #[tree(flatten)]
    attention: Named<SelfAttention>,
    #[tree(rename = "post_attention_layernorm")]
    after_attention: Option<Norm>,
    #[tree(flatten)]
    mlp_norm: Named<Norm>,
    mlp: Mlp,
    #[tree(rename = "post_feedforward_layernorm")]
    after_mlp: Option<Norm>,
    path: LayerPath,
}

impl Block {
    pub fn new(config: &DecoderConfig, layer: usize, weights: &Weights) -> Result<Self> {
        let names = config.family.names();
        let norm = |weights: &Weights| Norm::new(config, config.width, weights);
        let gemma_norm = |name| config.family.is_gemma().then(|| norm(&weights.at(name))).transpose();
        Ok(Self {
            attention_norm: Named::load(weights, names.attention_norm, norm)?,
            attention: Named::load(weights, names.attention, |w| SelfAttention::new(config, layer, w))?,
            after_attention: gemma_norm("post_attention_layernorm")?,
            mlp_norm: Named::load(weights, names.mlp_norm, norm)?,
            mlp: Mlp::new(config, &weights.at("mlp"))?,
            after_mlp: gemma_norm("post_feedforward_layernorm")?,
            path: weights.path(),
        })
    }

    pub fn own_kv_heads(&self) -> usize {
        self.attention.own_kv_heads()
    }

    /// Maps `[batch, time, width]` to the same. With `wanted` places in time, it gives only those, and the
    /// others cost nothing after attention.
    pub fn forward(
        &self,
        x: &Tensor,
        rotation: Option<&Rotation>,
        sequences: Vec<Continued>,
        wanted: Option<&Tensor>,
    ) -> Tensor {
        let _span = layer_span!("decoder_layer", &self.path);
        let found = self.attention.attend(&self.attention_norm.forward(x), rotation, sequences);
        let [x, found] = [x, &found].map(|x| wanted.map_or_else(|| x.clone(), |wanted| x.take(wanted, 1)));
        let x = normalised(self.after_attention.as_ref(), self.attention.output(&found)) + x;
        normalised(self.after_mlp.as_ref(), self.mlp.forward(&self.mlp_norm.forward(&x))) + x
    }
}

#[derive(Tree, Clone)]
struct Mlp {
    #[tree(flatten)]
    gate: Gate,
    #[tree(flatten)]
    up: Named<Joined>,
    #[tree(flatten)]
    down: Named<Linear>,
    #[tree(static)]
    activation: Activation,
}

/// What is activated and then multiplies the hidden features.
#[derive(Tree, Clone)]
#[allow(clippy::large_enum_variant)]
enum Gate {
    /// Nothing: the hidden features are activated themselves.
    None,
    Apart {
        gate_proj: Linear,
    },
    /// The first part of what `up` gives.
    Joined,
}

impl Mlp {
    fn new(config: &DecoderConfig, weights: &Weights) -> Result<Self> {
        let DecoderConfig { family, width, mlp_width, biases, activation, .. } = *config;
        let hidden = Split::even(mlp_width, weights.group());
        let gate_proj = || Linear::column_parallel(width, &hidden, biases.mlp, &weights.at("gate_proj"));
        let (gate, parts) = match family {
            Family::Gpt2 => (Gate::None, 1),
            Family::Phi3 => (Gate::Joined, 2),
            _ => (Gate::Apart { gate_proj: gate_proj()? }, 1),
        };
        let up = |w: &Weights| Joined::new(width, &vec![hidden.clone(); parts], biases.mlp, w);
        Ok(Self {
            gate,
            up: Named::load(weights, family.names().up, up)?,
            down: Named::load(weights, family.names().down, |w| {
                Linear::row_parallel(&hidden, width, biases.mlp, w)
            })?,
            activation,
        })
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let up = self.up.forward(x);
        self.down.forward(&match &self.gate {
            Gate::None => self.activation.apply(&up[0]),
            Gate::Apart { gate_proj } => self.activation.apply(&gate_proj.forward(x)) * &up[0],
            Gate::Joined => self.activation.apply(&up[0]) * &up[1],
        })
    }
}
