//! Diagonals and triangles of the last two axes. Diagonal 0 is the main one, and positive ones are above it.

use super::grids::diagonals;
use crate::error::{bail, ensure};
use crate::tensor::op;
use crate::{Dim, Result, Tensor};

impl Tensor {
    /// The sizes of the last two axes.
    pub(super) fn matrix_sizes(&self) -> Result<[Dim; 2]> {
        match self.sizes()?[..] {
            [.., rows, columns] => Ok([rows, columns]),
            _ => bail!(Shape, "expected a matrix, but the shape is {}", self.sizes()?),
        }
    }

    /// Each matrix with zeros above a diagonal.
    #[track_caller]
    pub fn tril(&self, diagonal: impl Into<Dim>) -> Tensor {
        op("tril", || {
            let [rows, columns] = self.matrix_sizes()?;
            Ok(diagonals(rows, columns).le(diagonal.into()).select(self, false))
        })
    }

    /// Each matrix with zeros below a diagonal.
    #[track_caller]
    pub fn triu(&self, diagonal: impl Into<Dim>) -> Tensor {
        op("triu", || {
            let [rows, columns] = self.matrix_sizes()?;
            Ok(diagonals(rows, columns).ge(diagonal.into()).select(self, false))
        })
    }

    /// One diagonal of each matrix, in place of the last two axes.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(6).reshape([2, 3]).diagonal(1).to_vec::<i64>()?, [1, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn diagonal(&self, diagonal: impl Into<Dim>) -> Tensor {
        let diagonal = diagonal.into();
        op("diagonal", || {
            let [rows, columns] = self.matrix_sizes()?;
            let (top, left) = ((-diagonal).max(0).min(rows), diagonal.max(0).min(columns));
            let length = (rows - top).min(columns - left);
            let square = self.narrow(-2, top, length).narrow(-1, left, length);
            let positions = Tensor::arange(length).along(self.rank() - 2, self.rank())?;
            Ok(square.take_along_axis(&positions, -1).squeeze(-1))
        })
    }

    /// Square matrices with the last axis on one diagonal, and zeros elsewhere.
    #[track_caller]
    pub fn diag_embed(&self, diagonal: impl Into<Dim>) -> Tensor {
        let diagonal = diagonal.into();
        op("diag_embed", || {
            let rows = self.pad(&[(diagonal.max(0), (-diagonal).max(0))], false);
            Ok(diagonals(rows.dim(-1), rows.dim(-1)).eq(diagonal).select(rows.unsqueeze(-2), false))
        })
    }

    /// The [`diagonal`](Tensor::diagonal) of a matrix, or [`diag_embed`](Tensor::diag_embed) of a vector.
    #[track_caller]
    pub fn diag(&self, diagonal: impl Into<Dim>) -> Tensor {
        op("diag", || {
            let shape = self.sizes()?;
            ensure!(matches!(shape.len(), 1 | 2), Shape, "{shape} is neither a vector nor a matrix");
            Ok(if shape.len() == 1 { self.diag_embed(diagonal) } else { self.diagonal(diagonal) })
        })
    }

    /// The sum of each matrix's main diagonal.
    #[track_caller]
    pub fn trace(&self) -> Tensor {
        op("trace", || Ok(self.diagonal(0).sum(-1)))
    }
}
