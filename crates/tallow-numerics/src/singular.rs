//! The singular value decomposition, by one-sided Jacobi rotations.

use crate::matrix::{Failure, Matrix, with_room};
use crate::reflections::orthonormalise;
use crate::symmetric::diagonalise;
use crate::vector::{add_scaled, dot, largest, rotate, scale, sort_with};

/// Convergence is quadratic, and the start is close: two or three are usual.
const MAX_SWEEPS: usize = 60;

/// Beside elements of up to 1, a vector whose squared length is below this is rounding error.
const NEGLIGIBLE: f64 = 1e-40;

/// The reduced `U`, the descending singular values, and `Vᵀ`, of a matrix that isn't empty. The largest element
/// of each column of `U` is positive.
pub fn svd(mut a: Matrix, u: &mut [f64], values: &mut [f64], vt: &mut [f64]) -> Result<(), Failure> {
    let (size, rank, is_wide) = (a.normalise()?, values.len(), a.rows <= a.columns);
    with_room([a.values.len(), rank * rank], |[spare, short]| {
        let (wide, spare) = if is_wide { (a, spare) } else { (a.transposed_into(spare), a.values) };
        let (short, long) = of_wide(wide, values, short, spare)?;
        let (mut left, mut right) = if is_wide { (short, long) } else { (long, short) };
        for index in 0..rank {
            let sign = largest(left.row(index)).signum();
            scale(left.row_mut(index), sign);
            scale(right.row_mut(index), sign);
        }
        left.transposed_into(u);
        scale(values, size);
        vt.copy_from_slice(right.values);
        Ok(())
    })
}

/// `Uᵀ` and `Vᵀ`, found by turning `U` until the rows of `Uᵀ a` are orthogonal. Their lengths are then the
/// singular values.
fn of_wide<'a>(
    a: Matrix<'a>,
    values: &mut [f64],
    ut: &'a mut [f64],
    spare: &mut [f64],
) -> Result<(Matrix<'a>, Matrix<'a>), Failure> {
    // The eigenvectors of a aᵀ are U, but for the digits that squaring loses.
    let mut square = Matrix::from_fn(a.rows, a.rows, &mut spare[..ut.len()], |i, j| dot(a.row(i), a.row(j)));
    let mut ut = diagonalise(&mut square, values, ut)?;
    let mut rows = Matrix::from_fn(a.rows, a.columns, spare, |_, _| 0.0);
    for i in 0..a.rows {
        (0..a.rows).for_each(|j| add_scaled(rows.row_mut(i), ut[(i, j)], a.row(j)));
    }
    (0..MAX_SWEEPS).find(|_| !sweep(&mut rows, &mut ut)).ok_or(Failure::NoConvergence)?;
    values.iter_mut().enumerate().for_each(|(i, value)| *value = dot(rows.row(i), rows.row(i)).sqrt());
    let swap = |i, j| {
        rows.swap_rows(i, j);
        ut.swap_rows(i, j);
    };
    sort_with(values, |value| -value, swap);
    // Unlike dividing by the lengths, this also gives directions to the rows that are zero.
    Ok((ut, orthonormalise(&mut rows, a.values)))
}

/// Makes each pair of rows orthogonal in turn, and says whether any wasn't.
fn sweep(rows: &mut Matrix, ut: &mut Matrix) -> bool {
    let (tolerance, mut has_turned) = (2.0 * f64::EPSILON * (rows.columns as f64).sqrt(), false);
    for (i, j) in (1..rows.rows).flat_map(|j| (0..j).map(move |i| (i, j))) {
        let (a, b) = (rows.row(i), rows.row(j));
        let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
        if aa.min(bb) < NEGLIGIBLE || ab.abs() <= tolerance * (aa * bb).sqrt() {
            continue;
        }
        let (sin, cos) = ((2.0 * ab / (aa - bb)).atan() / 2.0).sin_cos();
        rotate(rows.two_rows(i, j), cos, sin);
        rotate(ut.two_rows(i, j), cos, sin);
        has_turned = true;
    }
    has_turned
}
