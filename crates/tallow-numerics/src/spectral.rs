//! Eigenvalues and eigenvectors, of matrices that aren't empty.
//!
//! Each vector has unit length, and its largest element is real and positive. That makes it a smooth function
//! of the matrix almost everywhere.

use nalgebra::{Complex, DMatrix, DVector, Dyn, Schur, SymmetricEigen};

use crate::matrix::{Failure, Matrix, row_major};

type Complex64 = Complex<f64>;

/// An element counts as zero below this share of its neighbours.
const TOLERANCE: f64 = 5.0 * f64::EPSILON;

/// A value usually takes two or three steps.
const STEPS_PER_VALUE: usize = 100;

pub(crate) fn finite(a: DMatrix<f64>) -> Result<DMatrix<f64>, Failure> {
    if a.iter().all(|value| value.is_finite()) { Ok(a) } else { Err(Failure::NotFinite) }
}

/// The sign of each column's largest element.
pub(crate) fn leading_signs(vectors: &DMatrix<f64>) -> Vec<f64> {
    vectors.column_iter().map(|vector| vector[vector.iamax()].signum()).collect()
}

pub(crate) fn symmetric_eigen(a: DMatrix<f64>) -> Result<SymmetricEigen<f64, Dyn>, Failure> {
    let steps = STEPS_PER_VALUE * a.nrows();
    a.try_symmetric_eigen(TOLERANCE, steps).ok_or(Failure::NoConvergence)
}

/// The ascending eigenvalues of a symmetric matrix, from its lower triangle, and its eigenvectors as columns.
pub fn eigh(a: Matrix) -> Result<[Vec<f64>; 2], Failure> {
    let found = symmetric_eigen(finite(a.load().lower_triangle())?)?;
    let (values, signs) = (&found.eigenvalues, leading_signs(&found.eigenvectors));
    let mut order: Vec<_> = (0..a.rows).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    let vectors =
        DMatrix::from_fn(a.rows, a.rows, |i, j| found.eigenvectors[(i, order[j])] * signs[order[j]]);
    Ok([order.iter().map(|&i| values[i]).collect(), row_major(&vectors)])
}

/// The eigenvalues of a square matrix and its eigenvectors as columns, with real and imaginary parts
/// interleaved. They are in ascending order of the real part, and then of the imaginary part.
pub fn eig(a: Matrix) -> Result<[Vec<f64>; 2], Failure> {
    let a = finite(a.load())?;
    let (size, scale) = (a.nrows(), a.amax().max(f64::MIN_POSITIVE));
    let (basis, triangle) = schur(a.map(|value| Complex64::from(value / scale)))?;
    let values = triangle.diagonal();
    // The real parts of a conjugate pair differ by rounding, which mustn't decide their order.
    let place = |i: usize| ((values[i].re * 1e9).round() + 0.0, values[i].im);
    let mut order: Vec<_> = (0..size).collect();
    order.sort_by(|&i, &j| place(i).0.total_cmp(&place(j).0).then(place(i).1.total_cmp(&place(j).1)));
    let vector = |&index: &usize| {
        let vector = &basis * triangle_eigenvector(&triangle, index);
        let largest = vector.iter().copied().reduce(|a, b| if b.norm_sqr() > a.norm_sqr() { b } else { a });
        (vector / largest.unwrap_or_default()).normalize()
    };
    let vectors = DMatrix::from_columns(&order.iter().map(vector).collect::<Vec<_>>());
    let parts = |z: Complex64| [z.re, z.im];
    Ok([
        order.iter().flat_map(|&i| parts(values[i] * scale)).collect(),
        vectors.transpose().iter().copied().flat_map(parts).collect(),
    ])
}

/// The unitary `Q` and upper-triangular `T` with `a = Q T Qᴴ`, for elements no larger than 1.
fn schur(a: DMatrix<Complex64>) -> Result<(DMatrix<Complex64>, DMatrix<Complex64>), Failure> {
    let size = a.nrows();
    let identity = DMatrix::identity(size, size);
    if a.lower_triangle() == DMatrix::from_diagonal(&a.diagonal()) {
        return Ok((identity, a));
    }
    // The iteration stalls on symmetries, as of a permutation, and its test for convergence on zero
    // eigenvalues. A reflection in no special direction breaks the former, and a shift the latter.
    let normal =
        DVector::from_fn(size, |i, _| Complex64::from_polar(1.0 + i as f64, (i * i) as f64)).normalize();
    let (mirror, shift) =
        (&identity - (&normal * normal.adjoint()).scale(2.0), identity * Complex64::new(0.3, 0.7));
    let moved = &mirror * a * &mirror + &shift;
    // Between repeated eigenvalues, rounding can keep an element above the tightest tolerance. The loosest is
    // still far below the single precision of the tensors that hold the results.
    let attempt = |tolerance| Schur::try_new(moved.clone(), tolerance, STEPS_PER_VALUE * size);
    let found = [TOLERANCE, 1e-13, 1e-10].into_iter().find_map(attempt);
    let (basis, triangle) = found.ok_or(Failure::NoConvergence)?.unpack();
    Ok((mirror * basis, triangle - shift))
}

/// The eigenvector of an upper-triangular matrix for one element of its diagonal, by back substitution.
fn triangle_eigenvector(triangle: &DMatrix<Complex64>, index: usize) -> DVector<Complex64> {
    let mut vector = DVector::zeros(triangle.nrows());
    vector[index] = Complex64::from(1.0);
    for row in (0..index).rev() {
        let sum: Complex64 = (row + 1..=index).map(|column| triangle[(row, column)] * vector[column]).sum();
        // A repeated eigenvalue counts as moved by a rounding error.
        let gap = triangle[(index, index)] - triangle[(row, row)];
        vector[row] = sum / if gap.norm() < TOLERANCE { TOLERANCE.into() } else { gap };
        if vector[row].norm() > 1e100 {
            vector.normalize_mut();
        }
    }
    vector
}
