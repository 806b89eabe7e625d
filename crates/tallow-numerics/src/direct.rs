//! Factorisations and solutions that take a fixed number of steps.

use nalgebra::DVector;

use crate::matrix::{Failure, Matrix, row_major};

/// The lower-triangular `L` with `L Lᵀ = a`, from the lower triangle of `a`.
pub fn cholesky(a: Matrix) -> Result<Vec<f64>, Failure> {
    Ok(row_major(&a.load().cholesky().ok_or(Failure::NotPositiveDefinite)?.unpack()))
}

/// The reduced `Q` and `R`, where the diagonal of `R` isn't negative.
pub fn qr(a: Matrix) -> [Vec<f64>; 2] {
    let (q, r) = a.load().qr().unpack();
    [row_major(&q), row_major(&r)]
}

/// `L` and `U` in one matrix, the row of `a` that each of its rows comes from, and the row that each step
/// of the elimination swapped with its own.
pub fn lu(a: Matrix) -> [Vec<f64>; 3] {
    let factors = a.load().lu();
    let mut order = DVector::from_fn(a.rows, |row, _| row);
    factors.p().permute_rows(&mut order);
    // Replays the swaps: step `i` brings row `order[i]` up from wherever earlier steps left it.
    let (mut rows, mut pivots): (Vec<_>, Vec<_>) = ((0..a.rows).collect(), Vec::new());
    for step in 0..a.rows.min(a.columns) {
        let pivot = (step..a.rows).find(|&at| rows[at] == order[step]).unwrap_or(step);
        rows.swap(step, pivot);
        pivots.push(pivot as f64);
    }
    [row_major(factors.lu_internal()), order.iter().map(|&row| row as f64).collect(), pivots]
}

/// The `x` with `a x = b`, from the lower triangle of `a`.
pub fn solve_lower(a: Matrix, b: Matrix) -> Result<Vec<f64>, Failure> {
    Ok(row_major(&a.load().solve_lower_triangular(&b.load()).ok_or(Failure::Singular)?))
}
