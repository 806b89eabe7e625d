//! The four linear layers around multi-head attention, where a checkpoint stores them apart.

use tallow_core::{AttentionOptions, Result, Tensor, Tree};
use tallow_nn::{Linear, Weights};

use crate::named::Named;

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
