//! Triangular factors and solutions, by elimination.

use crate::matrix::{Failure, Matrix};
use crate::vector::{add_scaled, dot};

/// The lower-triangular `L` with `L Lᵀ = a`, from the lower triangle of `a`.
pub fn cholesky(a: Matrix, lower: &mut [f64]) -> Result<(), Failure> {
    let mut a = a.copied_into(lower);
    for i in 0..a.rows {
        for j in 0..i {
            let (above, row) = a.two_rows(j, i);
            row[j] = (row[j] - dot(&row[..j], &above[..j])) / above[j];
        }
        let row = a.row_mut(i);
        let square = row[i] - dot(&row[..i], &row[..i]);
        row[i] = (square > 0.0).then(|| square.sqrt()).ok_or(Failure::NotPositiveDefinite)?;
        row[i + 1..].fill(0.0);
    }
    Ok(())
}

/// `L` and `U` in one matrix, the row of `a` that each of its rows comes from, and the row that each step
/// of the elimination swapped with its own.
pub fn lu(a: Matrix, factors: &mut [f64], order: &mut [f64], pivots: &mut [f64]) {
    let mut a = a.copied_into(factors);
    order.iter_mut().zip(0..).for_each(|(place, row)| *place = row.into());
    for (step, chosen) in pivots.iter_mut().enumerate() {
        let larger = |most, row| if a[(row, step)].abs() > a[(most, step)].abs() { row } else { most };
        let pivot = (step..a.rows).fold(step, larger);
        *chosen = pivot as f64;
        if pivot != step {
            a.swap_rows(step, pivot);
            order.swap(step, pivot);
        }
        if a[(step, step)] == 0.0 {
            continue;
        }
        for below in step + 1..a.rows {
            let (own, below) = a.two_rows(step, below);
            let factor = below[step] / own[step];
            below[step] = factor;
            add_scaled(&mut below[step + 1..], -factor, &own[step + 1..]);
        }
    }
}

/// Turns `b` into the `x` with `a x = b`, from the lower triangle of an `a` that isn't empty.
pub fn solve_lower(a: Matrix, b: &mut [f64]) -> Result<(), Failure> {
    let mut b = Matrix::new(a.rows, b.len() / a.rows, b);
    for i in 0..a.rows {
        if a[(i, i)] == 0.0 {
            return Err(Failure::Singular);
        }
        if b.columns == 1 {
            b.values[i] -= dot(&a.row(i)[..i], &b.values[..i]);
        } else {
            for j in 0..i {
                let (known, row) = b.two_rows(j, i);
                add_scaled(row, -a[(i, j)], known);
            }
        }
        b.row_mut(i).iter_mut().for_each(|value| *value /= a[(i, i)]);
    }
    Ok(())
}
