//! Eigenvalues and eigenvectors of symmetric matrices that aren't empty, by QR steps on a tridiagonal form.

use crate::matrix::{Failure, Matrix, with_room};
use crate::reflections::hessenberg;
use crate::vector::{largest, rotate, scale, sort_with};

/// A value usually takes two or three steps.
pub(crate) const STEPS_PER_VALUE: usize = 100;

/// Whether an element counts as zero beside its neighbours on the diagonal, in a normalised matrix.
pub(crate) fn is_negligible(size: f64, neighbours: f64) -> bool {
    size <= f64::EPSILON * (neighbours + f64::EPSILON)
}

/// The ascending eigenvalues, from the lower triangle of `a`, and the unit eigenvectors as columns. The largest
/// element of each is positive, which makes it a smooth function of the matrix almost everywhere.
pub fn eigh(mut a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result<(), Failure> {
    for (i, j) in (0..a.rows).flat_map(|i| (0..i).map(move |j| (i, j))) {
        a[(j, i)] = a[(i, j)];
    }
    let size = a.normalise()?;
    with_room([a.values.len()], |[rows]| {
        let mut rows = diagonalise(&mut a, values, rows)?;
        sort_with(values, |value| value, |i, j| rows.swap_rows(i, j));
        scale(values, size);
        rows.values.chunks_mut(a.rows).for_each(|vector| scale(vector, largest(vector).signum()));
        rows.transposed_into(vectors);
        Ok(())
    })
}

/// The eigenvectors of a normalised symmetric matrix as rows, in no order. `values` gets their eigenvalues.
pub(crate) fn diagonalise<'a>(
    a: &mut Matrix,
    values: &mut [f64],
    vectors: &'a mut [f64],
) -> Result<Matrix<'a>, Failure> {
    let (size, mut vectors) = (a.rows, hessenberg(a, vectors));
    with_room([size - 1], |[beside]| {
        values.iter_mut().enumerate().for_each(|(i, value)| *value = a[(i, i)]);
        beside.iter_mut().enumerate().for_each(|(i, value)| *value = a[(i + 1, i)]);
        for _ in 0..STEPS_PER_VALUE * size {
            let splits = |i: usize| is_negligible(beside[i].abs(), values[i].abs() + values[i + 1].abs());
            let Some(last) = (1..size).rfind(|&i| !splits(i - 1)) else { return Ok(vectors) };
            let first = (1..last).rfind(|&i| splits(i - 1)).unwrap_or(0);
            let turn = |i, cos, sin| rotate(vectors.two_rows(first + i, first + i + 1), cos, sin);
            step(&mut values[first..=last], &mut beside[first..last], turn);
        }
        Err(Failure::NoConvergence)
    })
}

/// One QR step with Wilkinson's shift: a rotation makes a bulge, and more of them chase it off the end.
fn step(diagonal: &mut [f64], beside: &mut [f64], mut turn: impl FnMut(usize, f64, f64)) {
    let last = beside.len();
    let (half_gap, corner) = ((diagonal[last - 1] - diagonal[last]) / 2.0, beside[last - 1]);
    let shift = diagonal[last] - corner * corner / (half_gap + half_gap.hypot(corner).copysign(half_gap));
    let (mut kept, mut bulge) = (diagonal[0] - shift, beside[0]);
    for i in 0..last {
        let length = kept.hypot(bulge);
        let (cos, sin) = if length == 0.0 { (1.0, 0.0) } else { (kept / length, bulge / length) };
        if i > 0 {
            beside[i - 1] = length;
        }
        let mixed = sin * (diagonal[i + 1] - diagonal[i]) + 2.0 * cos * beside[i];
        diagonal[i] += sin * mixed;
        diagonal[i + 1] -= sin * mixed;
        beside[i] = cos * mixed - beside[i];
        if i + 1 < last {
            (kept, bulge) = (beside[i], sin * beside[i + 1]);
            beside[i + 1] *= cos;
        }
        turn(i, cos, sin);
    }
}
