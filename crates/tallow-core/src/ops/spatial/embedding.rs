//! Looking up rows of a table.

use crate::error::ensure;
use crate::shape::same_sizes;
use crate::tensor::op;
use crate::{DType, Dim, Result, Tensor};

impl Tensor {
    /// The rows of this `[rows, width]` table at integer `ids`, as `[ids.., width]`. The row at
    /// `padding_index` is read like any other, but gets no gradient. Ids count as in [`take`](Tensor::take).
    ///
    /// ```
    /// # use tallow_core::*;
    /// let table = Tensor::new([[0.0f32, 1.0], [2.0, 3.0]]);
    /// assert_eq!(table.embedding(&Tensor::new([1, 0]), None).to_vec::<f32>()?, [2.0, 3.0, 0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn embedding(&self, ids: &Tensor, padding_index: Option<usize>) -> Tensor {
        op("embedding", || {
            let shape = self.sizes()?;
            ensure!(shape.len() == 2, Shape, "the table {shape} isn't [rows, width]");
            let rows = self.take(ids, 0);
            let Some(index) = padding_index else { return Ok(rows) };
            Ok(is_padding(ids, shape[0], index)?.select(rows.stop_gradient(), rows))
        })
    }

    /// The gradient of a table of `rows` rows, from this gradient of its [`embedding`](Tensor::embedding).
    #[track_caller]
    pub fn embedding_backward(
        &self,
        ids: &Tensor,
        rows: impl Into<Dim>,
        padding_index: Option<usize>,
    ) -> Tensor {
        let rows = rows.into();
        op("embedding_backward", || {
            let (shape, given) = (self.sizes()?, ids.sizes()?);
            let fits = !shape.is_empty() && same_sizes(&shape[..shape.len() - 1], given)?;
            ensure!(fits, Shape, "the gradient {shape} doesn't have a row for each of the ids {given}");
            let kept = match padding_index {
                Some(index) => is_padding(ids, rows, index)?.select(0, self),
                None => self.clone(),
            };
            let zeros = Tensor::zeros([rows, self.dim(-1)], self.dtype());
            Ok(zeros.index_add(&ids.flatten(..), kept.reshape([ids.count(), self.dim(-1)]), 0))
        })
    }
}

/// Which ids mean the row at `index`, as `[ids.., 1]`.
fn is_padding(ids: &Tensor, rows: Dim, index: usize) -> Result<Tensor> {
    ensure!(
        Dim::from(index).is_below(rows)?,
        Index,
        "the padding index {index} is out of range for {rows} rows"
    );
    Ok((ids.cast(DType::I64) % rows).eq(index).unsqueeze(-1))
}
