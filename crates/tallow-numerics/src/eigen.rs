//! Eigenvalues and eigenvectors of square matrices that aren't empty, by complex QR steps on a Hessenberg form.

use num_complex::Complex64;

use crate::matrix::{Failure, Matrix, with_room};
use crate::reflections::hessenberg;
use crate::symmetric::{STEPS_PER_VALUE, is_negligible};
use crate::vector::sort_with;

type Complexes<'a> = Matrix<'a, Complex64>;

/// Eigenvalues of a normalised matrix that are closer than this count as one.
const REPEATED: f64 = 5.0 * f64::EPSILON;

/// The eigenvalues, by ascending real and then imaginary part, and the unit eigenvectors as columns. The largest
/// element of each is real and positive. Real and imaginary parts are interleaved.
pub fn eig(mut a: Matrix, values: &mut [f64], vectors: &mut [f64]) -> Result<(), Failure> {
    let (size, scale) = (a.rows, a.normalise()?);
    let values: &mut [Complex64] = bytemuck::cast_slice_mut(values);
    with_room([size * size; 2], |[triangle, basis]| {
        let real_basis = hessenberg(&mut a, &mut vectors[..size * size]);
        let mut triangle = Matrix::from_fn(size, size, triangle, |i, j| a[(i, j)].into());
        let mut basis = Matrix::from_fn(size, size, basis, |i, j| real_basis[(i, j)].into());
        triangulate(&mut triangle, &mut basis)?;
        // From the last, since each is made of the rows up to its own.
        (0..size).rev().for_each(|index| make_eigenvector(&triangle, &mut basis, index, values));
        values.iter_mut().enumerate().for_each(|(i, value)| *value = triangle[(i, i)]);
        // The real parts of a conjugate pair differ by rounding, which mustn't decide their order.
        sort_with(values, |value| ((value.re * 1e9).round(), value.im), |i, j| basis.swap_rows(i, j));
        values.iter_mut().for_each(|value| *value *= scale);
        basis.transposed_into(bytemuck::cast_slice_mut(vectors));
        Ok(())
    })
}

/// Makes a Hessenberg matrix upper-triangular, and turns the rows of `basis` with it.
fn triangulate(a: &mut Complexes, basis: &mut Complexes) -> Result<(), Failure> {
    for last in (1..a.rows).rev() {
        for steps in 1.. {
            let neighbours = |i: usize| a[(i - 1, i - 1)].l1_norm() + a[(i, i)].l1_norm();
            let first = (1..=last).rfind(|&i| is_negligible(a[(i, i - 1)].l1_norm(), neighbours(i)));
            if let Some(first) = first {
                a[(first, first - 1)] = Complex64::ZERO;
            }
            match first.unwrap_or(0) {
                first if first == last => break,
                _ if steps > STEPS_PER_VALUE * a.rows => return Err(Failure::NoConvergence),
                first => step(a, basis, first, last, shift(a, last, steps)),
            }
        }
    }
    Ok(())
}

/// The eigenvalue of the last two rows and columns that is nearer to the corner.
fn shift(a: &Complexes, last: usize, steps: usize) -> Complex64 {
    let (corner, below) = (a[(last, last)], a[(last, last - 1)]);
    if steps.is_multiple_of(10) {
        // That one stalls on symmetries, as of a permutation. A shift in no special direction breaks them.
        return corner + Complex64::from_polar(0.75 * below.norm(), steps as f64);
    }
    let (half_gap, product) = ((a[(last - 1, last - 1)] - corner) / 2.0, a[(last - 1, last)] * below);
    let root = (half_gap * half_gap + product).sqrt();
    let further = if (half_gap * root.conj()).re < 0.0 { half_gap - root } else { half_gap + root };
    if further.norm_sqr().is_normal() { corner - product / further } else { corner }
}

/// One QR step on the rows from `first` to `last`: a rotation makes a bulge, and more chase it off the end.
fn step(a: &mut Complexes, basis: &mut Complexes, first: usize, last: usize, shift: Complex64) {
    let turned = |cos: Complex64, sin: Complex64, x, y| (cos * x + sin * y, cos.conj() * y - sin.conj() * x);
    let turn_rows = |(x, y): (&mut [Complex64], &mut [Complex64]), from, cos, sin| {
        x.iter_mut().zip(y).skip(from).for_each(|(x, y)| (*x, *y) = turned(cos, sin, *x, *y));
    };
    for i in first..last {
        let (kept, bulge) = match i == first {
            true => (a[(i, i)] - shift, a[(i + 1, i)]),
            false => (a[(i, i - 1)], std::mem::take(&mut a[(i + 1, i - 1)])),
        };
        let length = kept.norm().hypot(bulge.norm());
        if length == 0.0 {
            continue;
        }
        if i > first {
            a[(i, i - 1)] = length.into();
        }
        let (cos, sin) = (kept / length, bulge / length);
        turn_rows(a.two_rows(i, i + 1), i, cos.conj(), sin.conj());
        for row in 0..=last.min(i + 2) {
            (a[(row, i)], a[(row, i + 1)]) = turned(cos, sin, a[(row, i)], a[(row, i + 1)]);
        }
        turn_rows(basis.two_rows(i, i + 1), 0, cos, sin);
    }
}

/// Replaces a row of `basis` by the eigenvector for that element of the diagonal, by back substitution.
fn make_eigenvector(triangle: &Complexes, basis: &mut Complexes, index: usize, parts: &mut [Complex64]) {
    let parts = &mut parts[..=index];
    parts[index] = Complex64::ONE;
    for row in (0..index).rev() {
        let sum: Complex64 = (row + 1..=index).map(|column| triangle[(row, column)] * parts[column]).sum();
        // A repeated eigenvalue counts as moved by a rounding error.
        let gap = triangle[(index, index)] - triangle[(row, row)];
        parts[row] = sum / if gap.norm() < REPEATED { REPEATED.into() } else { gap };
        if parts[row].norm() > 1e100 {
            parts[row..].iter_mut().for_each(|part| *part *= 1e-100);
        }
    }
    basis.row_mut(index).iter_mut().for_each(|value| *value *= parts[index]);
    for (row, part) in parts[..index].iter().enumerate() {
        let (term, vector) = basis.two_rows(row, index);
        vector.iter_mut().zip(term).for_each(|(sum, term)| *sum += part * *term);
    }
    let vector = basis.row_mut(index);
    let largest =
        vector.iter().fold(Complex64::ZERO, |a, &b| if b.norm_sqr() > a.norm_sqr() { b } else { a });
    vector.iter_mut().for_each(|value| *value /= largest);
    let length = vector.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|value| *value /= length);
}
