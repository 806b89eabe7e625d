//! Multi-head attention.

use tallow_core::internal::op;
use tallow_core::{AttentionOptions, DType, LayerPath, Result, Tensor, Tree, keep, layer_span};

use super::linear::project;
use crate::checks::{ensure, sizes};
use crate::precision::widened;
use crate::{Context, Dropout, Init, Linear, Module, Weights};

/// Which keys each query sees. The restrictions add up.
///
/// `true` means seen, as in [`Tensor::attention`]. PyTorch's `MultiheadAttention` has it the other way round.
#[derive(Tree, Clone, Debug, Default)]
#[must_use]
pub struct AttentionMask {
    #[tree(static)]
    is_causal: bool,
    keys: Option<Tensor>,
    pairs: Option<Tensor>,
}

impl AttentionMask {
    /// Every query sees every key.
    pub fn none() -> Self {
        Self::default()
    }

    /// Hides later keys. With fewer queries than keys, the queries are the last positions.
    pub fn causal() -> Self {
        Self { is_causal: true, ..Self::default() }
    }

    /// Hides padding: `[batch, keys]` is false or 0 there, as a tokenizer's attention mask is.
    pub fn keys(self, is_seen: &Tensor) -> Self {
        Self { keys: Some(is_seen.clone()), ..self }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`: boolean, or floats to add to the scores.
    pub fn pairs(self, mask: &Tensor) -> Self {
        Self { pairs: Some(mask.clone()), ..self }
    }

    /// What `keys` and `pairs` add to the scores.
    fn bias(&self) -> Result<Option<Tensor>> {
        let hide = |is_seen: &Tensor| is_seen.cast(DType::Bool).select(0.0, f64::NEG_INFINITY);
        let mut terms = Vec::new();
        if let Some(keys) = &self.keys {
            ensure!(sizes(keys)?.len() == 2, Shape, "the mask {:?} isn't [batch, keys]", keys.all_dims());
            terms.push(hide(keys).unsqueeze(1).unsqueeze(1));
        }
        if let Some(pairs) = &self.pairs {
            ensure!(
                !pairs.dtype().is_integer(),
                DType,
                "the mask must be bool or float, not {}",
                pairs.dtype()
            );
            terms.push(if pairs.dtype() == DType::Bool { hide(pairs) } else { pairs.clone() });
        }
        Ok(terms.into_iter().reduce(|sum, term| sum + term))
    }
}

/// Attention with learned projections, over `[batch, positions, width]`.
///
/// As a [`Module`] it is self-attention with no mask.
#[derive(Tree, Clone, Debug)]
pub struct MultiHeadAttention {
    #[tree(flatten)]
    projections: Projections,
    in_proj_bias: Option<Tensor>,
    out_proj: Linear,
    #[tree(static)]
    heads: usize,
    dropout: Dropout,
    path: LayerPath,
}

#[derive(Tree, Clone, Debug)]
enum Projections {
    Stacked { in_proj_weight: Tensor },
    Separate { q_proj_weight: Tensor, k_proj_weight: Tensor, v_proj_weight: Tensor },
}

impl MultiHeadAttention {
    /// Takes `in_proj_weight`, `in_proj_bias` and `out_proj` from `weights`.
    pub fn new(width: usize, heads: usize, weights: &Weights) -> Result<Self> {
        Self::build([width; 3], heads, true, weights)
    }

    /// Takes only `in_proj_weight` and `out_proj.weight` from `weights`.
    pub fn without_bias(width: usize, heads: usize, weights: &Weights) -> Result<Self> {
        Self::build([width; 3], heads, false, weights)
    }

    /// For queries, keys and values of these three widths. If they differ, `q_proj_weight`, `k_proj_weight`
    /// and `v_proj_weight` take the place of `in_proj_weight`.
    pub fn with_widths(widths: [usize; 3], heads: usize, weights: &Weights) -> Result<Self> {
        Self::build(widths, heads, true, weights)
    }

    pub(super) fn build(widths: [usize; 3], heads: usize, has_bias: bool, weights: &Weights) -> Result<Self> {
        let [width, key_width, value_width] = widths;
        ensure!(
            width.checked_rem(heads) == Some(0),
            InvalidInput,
            "a width of {width} doesn't split into {heads} heads"
        );
        let stacked = width.saturating_mul(3);
        let matrix =
            |name, shape: [usize; 2]| weights.get_or_init(name, shape, Init::GlorotUniform { gain: 1.0 });
        let projections = if widths == [width; 3] {
            Projections::Stacked { in_proj_weight: matrix("in_proj_weight", [stacked, width])? }
        } else {
            Projections::Separate {
                q_proj_weight: matrix("q_proj_weight", [width, width])?,
                k_proj_weight: matrix("k_proj_weight", [width, key_width])?,
                v_proj_weight: matrix("v_proj_weight", [width, value_width])?,
            }
        };
        let bias = has_bias.then_some(Init::ZEROS);
        Ok(Self {
            projections,
            in_proj_bias: bias
                .map(|init| weights.get_or_init("in_proj_bias", [stacked], init))
                .transpose()?,
            out_proj: Linear::build(width, width, bias, &weights.at("out_proj"))?,
            heads,
            dropout: Dropout::new(0.0),
            path: weights.path(),
        })
    }

    /// Drops attention weights with this probability in training, which then has to store the scores.
    #[must_use]
    pub fn dropout(self, probability: f64) -> Self {
        Self { dropout: Dropout::new(probability), ..self }
    }

    /// Lets the positions of `x` attend to each other.
    #[track_caller]
    pub fn attend_to_self(&self, x: &Tensor, mask: &AttentionMask, context: &mut Context) -> Tensor {
        let Projections::Stacked { in_proj_weight } = &self.projections else {
            return self.attend(x, x, x, mask, context);
        };
        let _span = layer_span!("attention", &self.path);
        op("attention", || {
            let all = project(x, in_proj_weight, self.in_proj_bias.as_ref());
            self.mix([0, 1, 2].map(|part| third(&all, -1, part)), mask, context)
        })
    }

    /// Gives each query a mix of the `values` whose `keys` it matches.
    #[track_caller]
    pub fn attend(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        mask: &AttentionMask,
        context: &mut Context,
    ) -> Tensor {
        let _span = layer_span!("attention", &self.path);
        op("attention", || {
            let projected = [0, 1, 2].map(|part| {
                let weight = match &self.projections {
                    Projections::Stacked { in_proj_weight } => third(in_proj_weight, 0, part),
                    Projections::Separate { q_proj_weight, k_proj_weight, v_proj_weight } => {
                        [q_proj_weight, k_proj_weight, v_proj_weight][part].clone()
                    }
                };
                let bias = self.in_proj_bias.as_ref().map(|bias| third(bias, 0, part));
                project([queries, keys, values][part], &weight, bias.as_ref())
            });
            self.mix(projected, mask, context)
        })
    }

    fn mix(&self, projected: [Tensor; 3], mask: &AttentionMask, context: &mut Context) -> Result<Tensor> {
        for x in &projected {
            ensure!(
                sizes(x)?.len() == 3,
                Shape,
                "the input has {} axes, not [batch, positions, width]",
                x.rank()
            );
        }
        let [queries, keys, values] = projected.map(|x| x.unflatten(2, (self.heads, -1)).transpose(1, 2));
        let mixed = if self.dropout.is_active(context) {
            let shares = shares(&queries, &keys, mask)?.cast(values.dtype());
            self.dropout.forward(&shares, context).matmul(&values)
        } else {
            let options = AttentionOptions::new().causal(mask.is_causal);
            queries.attention(&keys, &values, &mask.bias()?.iter().fold(options, AttentionOptions::mask))
        };
        Ok(self.out_proj.forward(&mixed.transpose(1, 2).flatten(2..)))
    }
}

impl Module for MultiHeadAttention {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        self.attend_to_self(x, &AttentionMask::none(), context)
    }
}

fn third(x: &Tensor, axis: isize, part: usize) -> Tensor {
    let length = x.dim(axis) / 3;
    x.narrow(axis, length * part, length)
}

/// The attention weights, which the fused op never stores. A query that sees no key has zeros.
fn shares(queries: &Tensor, keys: &Tensor, mask: &AttentionMask) -> Result<Tensor> {
    let scale = (queries.dim(3).get()?.max(1) as f64).powf(-0.5);
    let scores = (widened(queries) * scale).matmul(&widened(keys).t());
    let causal = mask.is_causal.then(|| {
        let last_seen = Tensor::arange(queries.dim(2)) + (keys.dim(2) - queries.dim(2));
        Tensor::arange(keys.dim(2)).le(last_seen.unsqueeze(1)).select(0.0, f64::NEG_INFINITY)
    });
    let Some(bias) = mask.bias()?.into_iter().chain(causal).reduce(|sum, term| sum + term) else {
        return Ok(scores.softmax(-1));
    };
    let sees_any = bias.gt(f64::NEG_INFINITY).any(keep(-1));
    let bias = sees_any.select(bias, 0).broadcast_to(scores.all_dims());
    Ok(sees_any.select((scores + bias).softmax(-1), 0))
}
