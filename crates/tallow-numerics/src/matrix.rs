//! What the factorisations take, and how they fail.

use std::fmt;

use nalgebra::DMatrix;

/// A matrix in row-major order, which is also the order of every result.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: usize,
    /// The elements.
    pub values: &'a [f64],
}

impl Matrix<'_> {
    pub(crate) fn load(self) -> DMatrix<f64> {
        DMatrix::from_row_slice(self.rows, self.columns, self.values)
    }
}

pub(crate) fn row_major(matrix: &DMatrix<f64>) -> Vec<f64> {
    matrix.transpose().data.into()
}

/// Why a matrix has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A system has no single solution.
    Singular,
    /// There is no Cholesky factor.
    NotPositiveDefinite,
    /// An iteration can't start from NaN or infinity.
    NotFinite,
    /// An iteration ran out of steps.
    NoConvergence,
}

/// Ends a sentence about the matrix.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Singular => "is singular",
            Self::NotPositiveDefinite => "isn't positive definite",
            Self::NotFinite => "holds NaN or infinity",
            Self::NoConvergence => "keeps the iteration from converging",
        })
    }
}
