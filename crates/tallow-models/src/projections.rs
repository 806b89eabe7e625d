//! The four linear layers around multi-head attention, where a checkpoint stores them apart.

use tallow_core::{AttentionOptions, Result, Tensor, Tree};
use tallow_nn::{Linear, Split, Weights};

use crate::named::Named;

/// The width of each of `heads` that share `width` evenly.
pub(crate) fn head_depth(width: usize, heads: usize) -> Result<usize, String> {
    let depth = width.checked_div(heads).filter(|&depth| depth > 0 && depth * heads == width);
    depth.ok_or_else(|| format!("a width of {width} doesn't split into {heads} heads"))
}

/// Inputs and outputs are `[batch, positions, width]`, and what attention reads is `[batch, heads, positions, depth]`.
#[derive(Tree, Clone)]
pub(crate) struct Projections {
    #[tree(flatten)]
    query: Named<Linear>,
    #[tree(flatten)]
    key: Named<Linear>,
    #[tree(flatten)]
    value: Named<Linear>,
    #[tree(flatten)]
    output: Named<Linear>,
    /// How many this rank has.
    #[tree(static)]
    heads: usize,
}

impl Projections {
    /// `layers` has the name of the query, key, value and output layer, and whether each has a bias.
    pub fn new(width: usize, heads: usize, layers: [(&'static str, bool); 4], w: &Weights) -> Result<Self> {
        let [query, key, value, output] = layers.map(|(name, has_bias)| {
            let linear = if has_bias { Linear::new } else { Linear::without_bias };
            Named::load(w, name, |w| linear(width, width, w))
        });
        Ok(Self { query: query?, key: key?, value: value?, output: output?, heads })
    }

    /// Holds only this rank's `heads`. `names` are those of the query, key, value and output layer.
    pub fn sharded(
        width: usize,
        heads: &Split,
        names: [&'static str; 4],
        has_bias: bool,
        w: &Weights,
    ) -> Result<Self> {
        let ([query, key, value, output], features) = (names, heads.times(width / heads.total()));
        let input = |name| Named::load(w, name, |w| Linear::column_parallel(width, &features, has_bias, w));
        Ok(Self {
            query: input(query)?,
            key: input(key)?,
            value: input(value)?,
            output: Named::load(w, output, |w| Linear::row_parallel(&features, width, has_bias, w))?,
            heads: heads.own().len(),
        })
    }

    /// Self-attention for sequences that lie end to end in `[tokens, width]`, which `options` keep apart.
    pub fn attend_unpadded(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let [tokens, width] = x.dims();
        let [queries, keys, values] = [&self.query, &self.key, &self.value]
            .map(|linear| linear.forward(x).reshape((1, tokens, self.heads, -1)).transpose(1, 2));
        self.output
            .forward(&queries.attention(&keys, &values, options).transpose(1, 2).reshape([tokens, width]))
    }

    /// Every position of `x` attends to every other.
    pub fn attend_to_self(&self, x: &Tensor) -> Tensor {
        let (keys, values) = self.keys_and_values(x);
        self.attend(x, &keys, &values)
    }

    /// Every position of `x` attends to all the `keys`.
    pub fn attend(&self, x: &Tensor, keys: &Tensor, values: &Tensor) -> Tensor {
        self.output(&self.queries(x).attention(keys, values, &AttentionOptions::new()))
    }

    pub fn queries(&self, x: &Tensor) -> Tensor {
        self.by_head(&self.query.forward(x))
    }

    pub fn keys_and_values(&self, x: &Tensor) -> (Tensor, Tensor) {
        (self.by_head(&self.key.forward(x)), self.by_head(&self.value.forward(x)))
    }

    /// Joins what the heads found.
    pub fn output(&self, found: &Tensor) -> Tensor {
        self.output.forward(&found.transpose(1, 2).flatten(2..))
    }

    fn by_head(&self, x: &Tensor) -> Tensor {
        x.unflatten(2, (self.heads, -1)).transpose(1, 2)
    }
}
