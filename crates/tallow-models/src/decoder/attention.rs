//! Causal self-attention, over a whole batch or after each sequence's cache.

use tallow_core::{AttentionOptions, Dim, Group, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{KvCache, Linear, Rotation, Split, Weights};

use super::norm::{Norm, normalised};
use super::{DecoderConfig, exceeds, soft_capped};
use crate::joined::Joined;
use crate::named::Named;

/// One of several sequences whose new tokens lie end to end, as one layer sees it.
pub(super) struct Continued<'a> {
    pub cache: &'a mut KvCache,
    pub new_tokens: Dim,
}

#[derive(Tree, Clone)]
pub(super) struct SelfAttention {
    #[tree(flatten)]
    projections: Projections,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    #[tree(flatten)]
    output: Named<Linear>,
    #[tree(static)]
    heads: Heads,
    #[tree(static)]
    group: Group,
    path: LayerPath,
}

#[derive(Tree, Clone)]
#[allow(clippy::large_enum_variant)]
enum Projections {
    Apart { q_proj: Linear, k_proj: Linear, v_proj: Linear },
    Joined(Named<Joined>),
}

/// How queries meet keys.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Heads {
    /// How many this rank has of keys, and of values.
    own_keys: usize,
    depth: usize,
    scale: f64,
    cap: Option<f64>,
    window: Option<usize>,
}

impl SelfAttention {
    pub fn new(config: &DecoderConfig, layer: usize, weights: &Weights) -> Result<Self> {
        let DecoderConfig { family, width, depth, biases, .. } = *config;
        let [queries, keys] = Split::heads(config.heads, config.kv_heads, weights.group())?;
        let heads = Heads {
            own_keys: keys.own().len(),
            depth,
            scale: config.score_scale / if config.divides_scores_by_layer { layer as f64 + 1.0 } else { 1.0 },
            cap: config.score_cap,
            window: config.window.filter(|_| config.local_layers[layer]),
        };
        let parts = [&queries, &keys, &keys].map(|heads| heads.times(depth));
        let [q, k, v] = &parts;
        let projection =
            |outputs, weights: &Weights| Linear::column_parallel(width, outputs, biases.projections, weights);
        let projections = match family.names().joined_projection {
            Some(name) => Projections::Joined(Named::load(weights, name, |w| {
                Joined::new(width, &parts, biases.projections, w)
            })?),
            None => Projections::Apart {
                q_proj: projection(q, &weights.at("q_proj"))?,
                k_proj: projection(k, &weights.at("k_proj"))?,
                v_proj: projection(v, &weights.at("v_proj"))?,
            },
        };
        let norm =
            |name| family.has_head_norms().then(|| Norm::new(config, depth, &weights.at(name))).transpose();
        let output = |weights: &Weights| Linear::row_parallel(q, width, biases.attention_output, weights);
        Ok(Self {
            projections,
            q_norm: norm("q_norm")?,
            k_norm: norm("k_norm")?,
            output: Named::load(weights, family.names().attention_output, output)?,
            heads,
            group: weights.group().clone(),
            path: weights.path(),
        })
    }

    /// Maps `[batch, time, width]` to what the heads found, side by side. With `sequences`, the batch is 1
    /// and their caches grow.
    pub fn attend(&self, x: &Tensor, rotation: Option<&Rotation>, sequences: Vec<Continued>) -> Tensor {
        let _span = layer_span!("attention", &self.path);
        let [q, k, v] =
            self.project(x).map(|x| x.unflatten(-1, [x.dim(-1) / self.heads.depth, self.heads.depth.into()]));
        let positioned = |norm: &Option<Norm>, x: Tensor| {
            // All heads share a norm, and each rank sees only some of them.
            let norm = norm.map_tensors(|weight| self.group.sum_gradients(weight));
            let x = normalised(norm.as_ref(), x).transpose(1, 2);
            rotation.into_iter().fold(x, |x, rotation| rotation.apply(&x))
        };
        let (q, k, v) = (positioned(&self.q_norm, q), positioned(&self.k_norm, k), v.transpose(1, 2));
        if sequences.is_empty() {
            return self.heads.attend(&q, &k, &v);
        }
        let mut start = Dim::from(0);
        let attend = |Continued { cache, new_tokens }| {
            let [q, k, v] = [&q, &k, &v].map(|x| x.narrow(2, start, new_tokens));
            start = start + new_tokens;
            *cache = cache.clone().append(&k, &v);
            self.heads.attend(&q, &cache.keys(), &cache.values())
        };
        Tensor::concat(&sequences.into_iter().map(attend).collect::<Vec<_>>(), 1)
    }

    pub fn own_kv_heads(&self) -> usize {
        self.heads.own_keys
    }

    /// Maps what [`attend`](Self::attend) gives back to the model's width.
    pub fn output(&self, found: &Tensor) -> Tensor {
        self.output.forward(found)
    }

    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        match &self.projections {
            Projections::Apart { q_proj, k_proj, v_proj } => {
                [q_proj, k_proj, v_proj].map(|layer| layer.forward(x))
            }
            Projections::Joined(layer) => {
                let parts = layer.forward(x);
                [0, 1, 2].map(|index| parts[index].clone())
            }
        }
    }
}

impl Heads {
    /// Takes `[batch, heads, positions, depth]`, where the queries are the last positions, and gives
    /// `[batch, queries, heads * depth]`.
    fn attend(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Tensor {
        let (queries, all_keys) = (q.dim(2), k.dim(2));
        let keys = self.window.map_or(all_keys, |window| all_keys.min(queries + window - 1));
        let [k, v] = [k, v].map(|x| x.narrow(2, all_keys - keys, keys));
        // A lone query sees all the keys that are left.
        let is_lone = queries == Dim::from(1);
        let window = self.window.filter(|&window| !is_lone && exceeds(keys, window));
        let distances = || (Tensor::arange(queries) + (keys - queries)).unsqueeze(1) - Tensor::arange(keys);
        let in_window = window.map(|window| distances().lt(window));

        let found = if self.cap.is_some() {
            let visible =
                in_window.into_iter().fold(distances().ge(0), |causal, in_window| causal & in_window);
            self.attend_capped(q, &k, &v, (!is_lone).then_some(&visible))
        } else {
            let options = AttentionOptions::new().scale(self.scale).causal(true);
            q.attention(&k, &v, &in_window.iter().fold(options, AttentionOptions::mask))
        };
        found.transpose(1, 2).flatten(2..)
    }

    /// The attention kernel can't cap scores, so these are stored.
    fn attend_capped(&self, q: &Tensor, k: &Tensor, v: &Tensor, visible: Option<&Tensor>) -> Tensor {
        let [batch, heads, queries, depth] = q.dims();
        let (kv_heads, group) = (k.dim(1), heads / k.dim(1));
        // The query heads that share keys make one matrix, so the keys aren't repeated.
        let scores = q.reshape([batch, kv_heads, group * queries, depth]).matmul(&k.t()) * self.scale;
        let scores = soft_capped(scores, self.cap).unflatten(2, [group, queries]);
        let scores =
            visible.into_iter().fold(scores, |scores, visible| visible.select(scores, f64::NEG_INFINITY));
        scores.softmax(-1).flatten([2, 3]).matmul(v).reshape([batch, heads, queries, depth])
    }
}
