//! Orthogonal reductions by Householder's reflections, of matrices that aren't empty.

use crate::matrix::{Matrix, with_room};
use crate::vector::{add_scaled, dot, largest, scale};

/// Turns `x` into the unit normal of a mirror that shows it on the first axis, and says where on that axis.
/// Zeros stay, and reflect nothing.
fn make_mirror(x: &mut [f64]) -> f64 {
    if x.iter().all(|&value| value == 0.0) {
        return 0.0;
    }
    let size = largest(x).abs();
    x.iter_mut().for_each(|value| *value /= size);
    let image = -dot(x, x).sqrt().copysign(x[0]);
    x[0] -= image;
    let length = dot(x, x).sqrt();
    x.iter_mut().for_each(|value| *value /= length);
    image * size
}

fn reflect(x: &mut [f64], normal: &[f64]) {
    add_scaled(x, -2.0 * dot(x, normal), normal);
}

/// The reduced `Q` and `R`, where the diagonal of `R` isn't negative.
pub fn qr(a: Matrix, q: &mut [f64], r: &mut [f64]) {
    let (rows, columns, rank) = (a.rows, a.columns, a.rows.min(a.columns));
    with_room([rows * columns, rank * rows], |[vectors, basis]| {
        let mut vectors = a.transposed_into(vectors);
        orthonormalise(&mut vectors, basis).transposed_into(q);
        Matrix::from_fn(rank, columns, r, |i, j| if i <= j { vectors[(j, i)] } else { 0.0 });
    });
}

/// Orthonormal rows of which the first `i + 1` span as many of `vectors`, even if those depend on each other.
/// The lower triangle of `vectors` is left with their coordinates, and its diagonal isn't negative.
pub(crate) fn orthonormalise<'a>(vectors: &mut Matrix, basis: &'a mut [f64]) -> Matrix<'a> {
    let rank = vectors.rows.min(vectors.columns);
    let mut basis = Matrix::identity(rank, vectors.columns, basis);
    with_room([rank], |[diagonal]| {
        for (step, image) in diagonal.iter_mut().enumerate() {
            *image = make_mirror(&mut vectors.row_mut(step)[step..]);
            for later in step + 1..vectors.rows {
                let (normal, later) = vectors.two_rows(step, later);
                reflect(&mut later[step..], &normal[step..]);
            }
        }
        for (step, &image) in diagonal.iter().enumerate().rev() {
            (step..rank).for_each(|row| reflect(&mut basis.row_mut(row)[step..], &vectors.row(step)[step..]));
            vectors[(step, step)] = image;
            if image < 0.0 {
                scale(basis.row_mut(step), -1.0);
                (step..vectors.rows).for_each(|row| vectors[(row, step)] *= -1.0);
            }
        }
    });
    basis
}

/// Turns a square `a` into `B a Bᵀ`, which has zeros below its subdiagonal, and gives the orthogonal `B`.
pub(crate) fn hessenberg<'a>(a: &mut Matrix, basis: &'a mut [f64]) -> Matrix<'a> {
    let size = a.rows;
    let mut basis = Matrix::identity(size, size, basis);
    with_room([size, size], |[normal, sums]| {
        for first in 1..size - 1 {
            let normal = &mut normal[first..];
            normal.iter_mut().zip(first..).for_each(|(x, row)| *x = std::mem::take(&mut a[(row, first - 1)]));
            a[(first, first - 1)] = make_mirror(normal);
            reflect_columns(a, normal, &mut sums[first..]);
            (0..size).for_each(|row| reflect(&mut a.row_mut(row)[first..], normal));
            reflect_columns(&mut basis, normal, sums);
        }
    });
    basis
}

/// Reflects the ends of the last columns, as many as `sums` has room for.
fn reflect_columns(a: &mut Matrix, normal: &[f64], sums: &mut [f64]) {
    let (top, left) = (a.rows - normal.len(), a.columns - sums.len());
    sums.fill(0.0);
    normal.iter().zip(top..).for_each(|(&part, row)| add_scaled(sums, part, &a.row(row)[left..]));
    normal
        .iter()
        .zip(top..)
        .for_each(|(part, row)| add_scaled(&mut a.row_mut(row)[left..], -2.0 * part, sums));
}
