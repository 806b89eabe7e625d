//! Self-attention that knows how far apart two frames are, and not where they stand.

use tallow_core::{AttentionOptions, DType, Dim, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Embedding, Init, Linear, SinusoidalPositionalEncoding, Split, Weights};

use super::config::{ConformerConfig, Form, Phi4};
use crate::projections::Projections;

/// What the attention of every block shares in one pass.
pub(super) struct Positions {
    /// The distances `time, time - 1, .., 1 - time` from a key up to a query, as `[2 * time, width]` sinusoids.
    pub distances: Option<Tensor>,
    /// What to add to `[batch, heads, queries, keys]` scores. It hides the padding.
    pub bias: Option<Tensor>,
}

impl Positions {
    pub fn sinusoids(time: Dim, width: usize, dtype: DType) -> Tensor {
        let distances = (-Tensor::arange(2 * time) + time).cast(dtype.promote(DType::F32));
        SinusoidalPositionalEncoding::new(width).interleaved(true).forward(&distances).cast(dtype)
    }
}

#[derive(Tree, Clone)]
pub(super) struct Attention {
    #[tree(flatten)]
    projections: Projections,
    #[tree(flatten)]
    relative_keys: Option<RelativeKeys>,
    path: LayerPath,
}

impl Attention {
    pub fn new(config: &ConformerConfig, w: &Weights) -> Result<Self> {
        let (heads, names) = (config.split_heads(w)?, ["q_proj", "k_proj", "v_proj", "o_proj"]);
        let is_fast = matches!(config.form, Form::Fast(_));
        Ok(Self {
            projections: Projections::sharded(config.width, &heads, names, config.has_linear_bias(), w)?,
            relative_keys: is_fast.then(|| RelativeKeys::new(config, &heads, w)).transpose()?,
            path: w.path(),
        })
    }

    pub fn forward(&self, x: &Tensor, positions: &Positions) -> Tensor {
        let _span = layer_span!("attention", &self.path);
        let (mut queries, (keys, values)) =
            (self.projections.queries(x), self.projections.keys_and_values(x));
        let mut biases = Vec::from_iter(positions.bias.clone());
        if let Some((relative, distances)) = self.relative_keys.as_ref().zip(positions.distances.as_ref()) {
            biases.push(relative.scores(&queries, distances));
            queries += relative.content_bias.unsqueeze(1);
        }
        let bias = biases.into_iter().reduce(|sum, term| sum + term);
        let options = bias.iter().fold(AttentionOptions::new(), AttentionOptions::mask);
        self.projections.output(&queries.attention(&keys, &values, &options))
    }
}

/// Transformer-XL's way, which FastConformer has: each distance is a second key for a query to match.
#[derive(Tree, Clone, Debug)]
struct RelativeKeys {
    #[tree(rename = "relative_k_proj")]
    projection: Linear,
    /// `[heads, depth]`, as is the next. They shift the queries, for keys and for distances.
    #[tree(rename = "bias_u")]
    content_bias: Tensor,
    #[tree(rename = "bias_v")]
    distance_bias: Tensor,
    #[tree(static)]
    scale: f64,
}

impl RelativeKeys {
    fn new(config: &ConformerConfig, heads: &Split, w: &Weights) -> Result<Self> {
        let depth = config.width / config.heads;
        let bias = |name| w.split(heads, 0).get_or_init(name, [config.heads, depth], Init::Constant(0.0));
        Ok(Self {
            projection: Linear::column_parallel(
                config.width,
                &heads.times(depth),
                false,
                &w.at("relative_k_proj"),
            )?,
            content_bias: bias("bias_u")?,
            distance_bias: bias("bias_v")?,
            scale: (depth as f64).powf(-0.5),
        })
    }

    /// `[batch, heads, queries, keys]`.
    fn scores(&self, queries: &Tensor, distances: &Tensor) -> Tensor {
        let [_, heads, time, depth] = queries.dims();
        let keys = (self.projection.forward(distances) * self.scale).unflatten(1, [heads, depth]);
        let by_distance = (queries + self.distance_bias.unsqueeze(1)).matmul(&keys.permute([1, 2, 0]));
        // Query i finds key j in column time - i + j. Rows that are one shorter line those up without a copy.
        let row = 2 * time - 1;
        by_distance.flatten(2..).narrow(2, time, time * row).unflatten(2, [time, row]).narrow(3, 0, time)
    }
}

/// T5's way, which Phi-4 has: a learned number for each head and clipped distance, shared by all blocks.
#[derive(Tree, Clone, Debug)]
pub(super) struct DistanceBias {
    #[tree(rename = "bias_values")]
    table: Embedding,
    #[tree(static)]
    form: Phi4,
}

impl DistanceBias {
    pub fn new(form: Phi4, heads: &Split, w: &Weights) -> Result<Self> {
        let rows = form.max_distance * if form.is_symmetric { 1 } else { 2 };
        Ok(Self { table: Embedding::new(rows, heads.total(), &w.at("bias_values").split(heads, 1))?, form })
    }

    /// `[heads, queries, keys]`.
    pub fn forward(&self, time: Dim) -> Tensor {
        let (ahead, limit) = (Tensor::arange(2 * time - 1) - (time - 1), self.form.max_distance);
        let rows = if self.form.is_symmetric {
            ahead.abs().minimum(limit - 1)
        } else {
            (ahead + limit).clip(0, 2 * limit - 1)
        };
        // Each query's row is a window on one row of values.
        self.table.forward(&rows).t().contiguous().unfold(1, time, 1).flip(1)
    }
}
