//! What the factorisations take, where they work, and how they fail.

use std::fmt;
use std::ops::{Index, IndexMut};

use bytemuck::Pod;
use tallow_kernels::with_scratch;

use crate::vector::largest;

/// A matrix in row-major order, which is also the order of every result.
#[derive(Debug)]
pub struct Matrix<'a, T = f64> {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) values: &'a mut [T],
}

impl<'a, T: Copy> Matrix<'a, T> {
    /// Takes `rows * columns` values.
    pub fn new(rows: usize, columns: usize, values: &'a mut [T]) -> Self {
        Matrix { rows, columns, values }
    }

    /// Overwrites `values` with the element for each row and column.
    pub(crate) fn from_fn(
        rows: usize,
        columns: usize,
        values: &'a mut [T],
        element: impl Fn(usize, usize) -> T,
    ) -> Self {
        for (i, row) in values.chunks_exact_mut(columns).enumerate() {
            row.iter_mut().enumerate().for_each(|(j, value)| *value = element(i, j));
        }
        Matrix { rows, columns, values }
    }

    pub(crate) fn copied_into<'b>(&self, values: &'b mut [T]) -> Matrix<'b, T> {
        values.copy_from_slice(self.values);
        Matrix::new(self.rows, self.columns, values)
    }

    pub(crate) fn transposed_into<'b>(&self, values: &'b mut [T]) -> Matrix<'b, T> {
        Matrix::from_fn(self.columns, self.rows, values, |i, j| self[(j, i)])
    }

    pub(crate) fn row(&self, i: usize) -> &[T] {
        &self.values[i * self.columns..][..self.columns]
    }

    pub(crate) fn row_mut(&mut self, i: usize) -> &mut [T] {
        &mut self.values[i * self.columns..][..self.columns]
    }

    /// Row `i` and the later row `j`.
    pub(crate) fn two_rows(&mut self, i: usize, j: usize) -> (&mut [T], &mut [T]) {
        let (before, from_j) = self.values.split_at_mut(j * self.columns);
        (&mut before[i * self.columns..][..self.columns], &mut from_j[..self.columns])
    }

    /// Swaps row `i` with the later row `j`.
    pub(crate) fn swap_rows(&mut self, i: usize, j: usize) {
        let (first, second) = self.two_rows(i, j);
        first.swap_with_slice(second);
    }
}

impl<'a> Matrix<'a> {
    pub(crate) fn identity(rows: usize, columns: usize, values: &'a mut [f64]) -> Self {
        Matrix::from_fn(rows, columns, values, |i, j| f64::from(i == j))
    }

    /// Divides by the size of the largest element, so that no square overflows, and gives that size.
    pub(crate) fn normalise(&mut self) -> Result<f64, Failure> {
        if !self.values.iter().all(|value| value.is_finite()) {
            return Err(Failure::NotFinite);
        }
        let scale = largest(self.values).abs().max(f64::MIN_POSITIVE);
        self.values.iter_mut().for_each(|value| *value /= scale);
        Ok(scale)
    }
}

impl<T> Index<(usize, usize)> for Matrix<'_, T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.values[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<'_, T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.values[row * self.columns + column]
    }
}

/// Lends `work` slices of these lengths from the thread's scratch space, with arbitrary values.
pub fn with_room<T: Pod, R, const N: usize>(lengths: [usize; N], work: impl FnOnce([&mut [T]; N]) -> R) -> R {
    with_scratch(lengths.iter().sum(), |mut rest| {
        work(lengths.map(|length| rest.split_off_mut(..length).unwrap_or_default()))
    })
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
