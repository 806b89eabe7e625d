//! The lookup table from ids to vectors.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use crate::Weights;

/// A table with a vector for each id.
#[derive(Tree, Clone, Debug)]
pub struct Embedding {
    weight: Tensor,
    path: LayerPath,
}

impl Embedding {
    /// Takes the `[count, width]` table called `weight` from `weights`.
    pub fn new(count: usize, width: usize, weights: &Weights) -> Result<Embedding> {
        Ok(Embedding { weight: weights.get("weight", [count, width])?, path: weights.path() })
    }

    /// The `[count, width]` table.
    pub fn table(&self) -> &Tensor {
        &self.weight
    }

    /// Maps integer ids of any shape to `[.., width]`. An id past the table is an error when the result is read.
    #[track_caller]
    pub fn forward(&self, ids: &Tensor) -> Tensor {
        let _span = layer_span!("embedding", &self.path);
        self.weight.take(ids, 0)
    }
}
