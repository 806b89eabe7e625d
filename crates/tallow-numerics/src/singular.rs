//! The singular value decomposition, by one-sided Jacobi rotations.
//!
//! `nalgebra`'s own (0.35) gives wrong factors for some matrices of low rank, such as one with equal columns.

use nalgebra::DMatrix;

use crate::matrix::{Failure, Matrix, row_major};
use crate::spectral::{finite, leading_signs, symmetric_eigen};

/// Convergence is quadratic, and the start is close: two or three are usual.
const MAX_SWEEPS: usize = 60;

/// Beside elements of up to 1, a column whose squared length is below this is rounding error.
const NEGLIGIBLE: f64 = 1e-40;

/// The reduced `U`, the descending singular values, and `Vᵀ`, of a matrix that isn't empty. The largest element
/// of each column of `U` is positive.
pub fn svd(a: Matrix) -> Result<[Vec<f64>; 3], Failure> {
    let (is_wide, a) = (a.rows < a.columns, finite(a.load())?);
    let scale = a.amax().max(f64::MIN_POSITIVE);
    let (left, values, right) = of_tall(if is_wide { a.transpose() } else { a } / scale)?;
    let (mut u, mut v) = if is_wide { (right, left) } else { (left, right) };
    for (index, sign) in leading_signs(&u).into_iter().enumerate() {
        u.column_mut(index).scale_mut(sign);
        v.column_mut(index).scale_mut(sign);
    }
    Ok([row_major(&u), values.iter().map(|value| value * scale).collect(), v.data.into()])
}

type Factors = (DMatrix<f64>, Vec<f64>, DMatrix<f64>);

/// Turns `V` until the columns of `A V` are orthogonal. Their lengths are then the singular values.
fn of_tall(a: DMatrix<f64>) -> Result<Factors, Failure> {
    // The eigenvectors of AᵀA are V, but for the digits that squaring loses.
    let mut v = symmetric_eigen(a.tr_mul(&a))?.eigenvectors;
    let mut columns = a * &v;
    (0..MAX_SWEEPS).find(|_| !sweep(&mut columns, &mut v)).ok_or(Failure::NoConvergence)?;
    let lengths: Vec<_> = columns.column_iter().map(|column| column.norm()).collect();
    let mut order: Vec<_> = (0..lengths.len()).collect();
    order.sort_by(|&i, &j| lengths[j].total_cmp(&lengths[i]));
    // Unlike dividing by the lengths, QR also gives directions to the columns that are zero.
    let u = columns.select_columns(&order).qr().q();
    Ok((u, order.iter().map(|&i| lengths[i]).collect(), v.select_columns(&order)))
}

/// Makes each pair of columns orthogonal in turn, and says whether any wasn't.
fn sweep(columns: &mut DMatrix<f64>, v: &mut DMatrix<f64>) -> bool {
    let (tolerance, mut has_turned) = (2.0 * f64::EPSILON * (columns.nrows() as f64).sqrt(), false);
    for (i, j) in (1..columns.ncols()).flat_map(|j| (0..j).map(move |i| (i, j))) {
        let (a, b) = (columns.column(i), columns.column(j));
        let (aa, bb, ab) = (a.dot(&a), b.dot(&b), a.dot(&b));
        if aa.min(bb) < NEGLIGIBLE || ab.abs() <= tolerance * (aa * bb).sqrt() {
            continue;
        }
        let (sin, cos) = ((2.0 * ab / (bb - aa)).atan() / 2.0).sin_cos();
        for matrix in [&mut *columns, &mut *v] {
            let rows = matrix.nrows();
            let (before, from_j) = matrix.as_mut_slice().split_at_mut(j * rows);
            for (a, b) in before[i * rows..][..rows].iter_mut().zip(from_j) {
                (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
            }
        }
        has_turned = true;
    }
    has_turned
}
