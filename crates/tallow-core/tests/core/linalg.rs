//! Factorisations multiplied back together, and transforms against their definitions, at sizes and on
//! matrices that the op table is too small for.

use std::f64::consts::TAU;

use tallow::DType::{C64, F32, F64};
use tallow::{Tensor, c64, grad};

use crate::support::samples::{Sampler, for_seeds};
use crate::support::{assert_near, difference};

#[track_caller]
fn assert_same(actual: Tensor, expected: &Tensor, tolerance: f64) {
    if let Some(difference) = difference(&actual, expected, tolerance, 1.0) {
        panic!("{difference}");
    }
}

/// Often of the kinds that stall or mislead an iteration: low rank, zero, permutations, shifts, few values.
fn matrix(sampler: &mut Sampler, rows: usize, columns: usize) -> Tensor {
    match sampler.0.u8(..7) {
        0 => {
            let rank = sampler.0.usize(..3);
            sampler.tensor(&[rows, rank], F64).matmul(&sampler.tensor(&[rank, columns], F64))
        }
        1 => Tensor::eye_offset(rows, columns, 0, F64).roll(sampler.0.i32(0..3), 0),
        2 => Tensor::eye_offset(rows, columns, sampler.0.i32(-2..3), F64),
        3 => sampler.filled(&[rows, columns], F64, |rng| f64::from(rng.i8(-1..2))),
        _ => sampler.tensor(&[rows, columns], F64),
    }
}

#[track_caller]
fn assert_orthonormal(columns: &Tensor) {
    assert_same(columns.t().matmul(columns), &Tensor::eye(columns.dim(-1), F64), 1e-10);
}

#[test]
fn factors_of_any_matrix_give_it_back() {
    for_seeds(400, |sampler| {
        let [rows, columns] = [(); 2].map(|()| sampler.size().min(12));
        let a = &matrix(sampler, rows, columns);
        let (q, r) = a.qr();
        assert_same(q.matmul(&r), a, 1e-10);
        assert_orthonormal(&q);
        let (order, lower, upper) = a.lu();
        assert_same(lower.matmul(&upper).take(&order, 0), a, 1e-10);
        let (u, s, v_t) = a.svd();
        assert_same((&u * &s).matmul(&v_t), a, 1e-10);
        assert_same(s.abs().sort_descending(0), &s, 0.0);
        assert_orthonormal(&u);
        assert_orthonormal(&v_t.t());
        assert_same(a.matmul(&a.pinv()).matmul(a), a, 1e-9);
    });
}

#[test]
fn eigenvectors_are_scaled_by_their_eigenvalues() {
    for_seeds(400, |sampler| {
        let size = sampler.size().min(12);
        let a = &matrix(sampler, size, size);
        let (values, vectors) = a.eig();
        assert_same(a.matmul(&vectors), &(&vectors * values), 1e-4);
        assert_same(vectors.norm(0), &Tensor::ones([size], F32), 1e-5);
        let symmetric = a + a.t();
        let (values, vectors) = symmetric.tril(0).eigh();
        assert_same((&vectors * values).matmul(&vectors.t()), &symmetric, 1e-10);
        assert_orthonormal(&vectors);
    });
}

#[test]
fn derivatives_that_exist_at_special_matrices_are_finite() {
    let identity = Tensor::eye(2, F32);
    assert_near(&grad(|a| a.det(), &Tensor::new([[1.0f32, 2.0], [2.0, 4.0]])), &[4., -2., -2., 1.]);
    assert_near(&grad(|a| a.eigvalsh().sum(..), &identity), &[1., 0., 0., 1.]);
    assert_near(&grad(|a| a.svdvals().sum(..), &identity), &[1., 0., 0., 1.]);
    assert_near(&grad(|a| a.pinv().sum(..), &identity), &[-1.; 4]);
    assert_near(&grad(|x| x.norm(..), &Tensor::zeros([2], F32)), &[0., 0.]);
}

#[test]
fn the_fft_is_the_product_with_the_fourier_matrix() {
    for_seeds(40, |sampler| {
        let shape = [sampler.pick(&[0, 1, 3, 200]), sampler.pick(&[1, 2, 7, 16, 45, 97])];
        let z = Tensor::complex(&sampler.tensor(&shape, F32), &sampler.tensor(&shape, F32));
        let steps = Tensor::arange(shape[1]);
        let angles = (steps.outer(&steps) % shape[1]).cast(F64) * TAU / shape[1];
        let matrix = (angles.cast(C64) * c64::new(0.0, -1.0)).exp();
        assert_same(sampler.scattered(&z).fft(-1), &z.matmul(&matrix), 1e-4);
        assert_same(z.real().rfft(-1).irfft(shape[1], -1), &z.real(), 1e-5);
    });
}

#[test]
fn einsum_multiplies_a_chain_from_its_thin_end() {
    let (matrix, vector) = (&Tensor::ones([50, 50], F32), &Tensor::ones([50], F32));
    assert_eq!(Tensor::einsum_path("ij,jk,k", &[matrix, matrix, vector]), Ok(vec![(1, 2), (0, 1)]));
    let long = Tensor::einsum_path("ab,bc,cd,de,ef,f", &[matrix, matrix, matrix, matrix, matrix, vector]);
    assert_eq!(long, Ok(vec![(4, 5), (3, 4), (2, 3), (1, 2), (0, 1)]));
}

/// Repeated eigenvalues, where the iteration can fail to meet its tightest tolerance.
#[test]
fn eig_converges_on_small_integer_matrices_of_low_rank() {
    for_seeds(300, |sampler| {
        let (size, rank) = (sampler.0.usize(2..8), sampler.0.usize(1..3));
        let [a, b] = [[size, rank], [rank, size]]
            .map(|shape| sampler.filled(&shape, F64, |rng| f64::from(rng.i8(-1..2))));
        let (values, vectors) = a.matmul(&b).eig();
        assert_same(a.matmul(&b).matmul(&vectors), &(&vectors * values), 1e-4);
    });
}
