//! The lookup table from ids to vectors.

use tallow_core::{LayerPath, Result, Tensor, Tree, Weight, layer_span};

use super::linear::times_transposed;
use super::sharding::Sharding;
use crate::checks::ensure;
use crate::module::stateless_modules;
use crate::{Init, Split, Weights};

/// A table with a vector for each id. It may be quantized, and then gives `f32`.
#[derive(Tree, Clone, Debug)]
pub struct Embedding {
    weight: Weight,
    #[tree(static)]
    padding_index: Option<usize>,
    #[tree(static)]
    sharding: Option<Sharding>,
    path: LayerPath,
}

impl Embedding {
    /// Takes the `[count, width]` table called `weight` from `weights`.
    pub fn new(count: usize, width: usize, weights: &Weights) -> Result<Embedding> {
        let weight = weights.matrix("weight", [count, width], Init::Normal { mean: 0.0, std: 1.0 })?;
        Ok(Embedding { weight, padding_index: None, sharding: None, path: weights.path() })
    }

    /// A table of which each rank holds the rows of some `ids`. All ranks get the results of the whole table.
    pub fn sharded(ids: &Split, width: usize, weights: &Weights) -> Result<Embedding> {
        let (count, ranks) = (ids.total(), ids.group().size());
        ensure!(count >= ranks || ranks == 1, InvalidInput, "{count} ids can't be split among {ranks} ranks");
        let table = Embedding::new(count, width, &weights.split(ids, 0))?;
        Ok(Embedding { sharding: Sharding::Outputs(ids.clone()).unless_alone(), ..table })
    }

    /// Like [`new`](Embedding::new), but the row `padding_index` gets no gradient, and is zero when fresh.
    pub fn with_padding(
        count: usize,
        width: usize,
        padding_index: usize,
        weights: &Weights,
    ) -> Result<Embedding> {
        ensure!(padding_index < count, Index, "the padding index {padding_index} is past a table of {count}");
        let Embedding { mut weight, path, .. } = Embedding::new(count, width, weights)?;
        if let Weight::Dense(table) = &mut weight
            && !weights.contains("weight")
        {
            let is_padding = Tensor::arange(count).eq(padding_index).unsqueeze(1);
            *table = is_padding.select(0, &*table).frozen(table.is_frozen());
        }
        Ok(Embedding { weight, padding_index: Some(padding_index), sharding: None, path })
    }

    /// The `[count, width]` table, or this rank's rows of a sharded one.
    pub fn table(&self) -> &Weight {
        &self.weight
    }

    /// Maps integer ids of any shape to `[.., width]`. An id past the table is an error when the result is read.
    /// Unlike in PyTorch, a negative id counts from the end.
    #[track_caller]
    pub fn forward(&self, ids: &Tensor) -> Tensor {
        let _span = layer_span!("embedding", &self.path);
        let Some(Sharding::Outputs(split)) = &self.sharding else { return self.look_up(ids) };
        // Looking the ids up among all gives the errors, and the counting from the end, that a whole table has.
        let (ids, own) = (Tensor::arange(split.total()).unsqueeze(1).embedding(ids, None), split.own());
        let is_own = ids.ge(own.start) & ids.lt(own.end);
        let rows = self.look_up(&is_own.select(ids - own.start, 0).squeeze(-1));
        split.group().sum_partials(&is_own.select(rows, 0))
    }

    #[track_caller]
    fn look_up(&self, ids: &Tensor) -> Tensor {
        match self.weight.as_quantized() {
            Some(quantized) => quantized.embedding(ids),
            None => self.weight.to_tensor().embedding(ids, self.padding_index),
        }
    }

    /// Maps `[.., width]` to a score for each id, as an output layer that shares the table does.
    #[track_caller]
    pub fn project(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("linear", &self.path);
        match &self.sharding {
            Some(Sharding::Outputs(ids)) => {
                ids.gather(&times_transposed(&ids.group().sum_gradients(x), &self.weight, &self.path))
            }
            _ => times_transposed(x, &self.weight, &self.path),
        }
    }
}

stateless_modules!(Embedding);
