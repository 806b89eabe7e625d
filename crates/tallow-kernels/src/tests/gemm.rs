use half::{bf16, f16};

use super::{Random, assert_close, assert_identical, check_kernel, index, on_each_isa, on_one_thread};
use crate::gemm::{Deep, Elements, Epilogue, Matrix, Packed, Rhs, gemm, gemm_f64};
use crate::map::{Binary, Source, Unary, binary, unary};

/// A matrix of a random type and layout. Its storage is leaked.
fn random_matrix(random: &mut Random, rows: usize, cols: usize) -> Matrix<'static> {
    let (values, offset, [row_stride, col_stride]) = random.view([rows, cols]);
    let data = match random.below(4) {
        0 => Elements::F16(Vec::leak(values.into_iter().map(f16::from_f32).collect())),
        1 => Elements::BF16(Vec::leak(values.into_iter().map(bf16::from_f32).collect())),
        _ => Elements::F32(values.leak()),
    };
    Matrix { data, offset, rows, cols, row_stride, col_stride }
}

fn elements<T: From<f32>>(matrix: Matrix) -> Vec<T> {
    let strides = [matrix.row_stride, matrix.col_stride];
    let at = |i: usize| index(matrix.offset, strides, [i / matrix.cols, i % matrix.cols]);
    let element = |i: usize| match matrix.data {
        Elements::F32(data) => data[at(i)],
        Elements::F16(data) => data[at(i)].to_f32(),
        Elements::BF16(data) => data[at(i)].to_f32(),
    };
    (0..matrix.rows * matrix.cols).map(|i| element(i).into()).collect()
}

fn plain_product(a: Matrix, b: Matrix) -> Vec<f64> {
    let (k, n, left, right) = (b.rows, b.cols, elements::<f64>(a), elements::<f64>(b.transposed()));
    let dot = |i: usize| left[i / n * k..][..k].iter().zip(&right[i % n * k..]).map(|(a, b)| a * b).sum();
    (0..a.rows * n).map(dot).collect()
}

fn product(a: Matrix, b: Rhs, n: usize, epilogue: &[Epilogue]) -> Vec<f32> {
    let mut out = vec![f32::NAN; a.rows * n + 1];
    gemm(a, b, epilogue, &mut out[..a.rows * n]);
    assert!(out.pop().unwrap().is_nan(), "the product wrote past its output");
    out
}

fn check(random: &mut Random, a: Matrix, b: Matrix) {
    let (m, k, n) = (a.rows, a.cols, b.cols);
    let strides = [a.row_stride, a.col_stride, b.row_stride, b.col_stride];
    let case = format!("{m} × {k} × {n} with strides {strides:?}");
    let (expected, bias, residual) = (plain_product(a, b), random.floats(n), random.floats(m * n));
    let activation = random.pick(&[Unary::Gelu, Unary::Relu, Unary::Silu, Unary::Log]);
    let epilogue = [Epilogue::Bias(&bias), Epilogue::Activation(activation), Epilogue::Residual(&residual)];
    on_each_isa(|| {
        let packed = Packed::new(b);
        let results = [Rhs::Plain(b), Rhs::Packed(packed.panels())].map(|b| {
            let bare = product(a, b, n, &[]);
            assert_close(&bare, &expected, 2e-7 * (k + 4) as f64, &case);
            let mut stepwise = bare.clone();
            binary(Binary::Add, Source::Output, Source::Slice(&bias.repeat(m)), &mut stepwise);
            unary(activation, Source::Output, &mut stepwise);
            binary(Binary::Add, Source::Output, Source::Slice(&residual), &mut stepwise);
            on_one_thread(|| assert_identical(&product(a, b, n, &epilogue), &stepwise, &case));
            bare
        });
        if n > 1 {
            assert_identical(&results[0], &results[1], &case);
        }
    });
}

#[test]
fn small_products_match_for_every_type_and_layout() {
    let mut random = Random(1);
    for _ in 0..1500 {
        let [m, k, n] = [20, 40, 70].map(|limit| {
            let size = random.below(limit);
            random.pick(&[size, size, size, size, size % 3])
        });
        let (a, b) = (random_matrix(&mut random, m, k), random_matrix(&mut random, k, n));
        check(&mut random, a, b);
    }
}

#[test]
fn products_match_across_bands_passes_and_slabs() {
    let mut random = Random(2);
    let shapes =
        [[401, 70, 50], [12, 384, 390], [1, 4500, 70], [130, 2100, 17], [300, 700, 1], [3, 17000, 1]];
    for [m, k, n] in shapes.repeat(4).into_iter().chain([[66, 2100, 1030]]) {
        let (a, b) = (random_matrix(&mut random, m, k), random_matrix(&mut random, k, n));
        check(&mut random, a, b);
    }
}

#[test]
fn deep_products_match_across_shares_and_blocks() {
    let mut random = Random(8);
    for [m, k, n] in [[2, 512, 2], [7, 1100, 33], [200, 700, 130], [16, 5000, 16]] {
        let (a, b, bias) = (random.floats(k * m), random.floats(k * n), random.floats(n));
        let (a, b) = (Matrix::row_major(&a, k, m).transposed(), Matrix::row_major(&b, k, n));
        let sums = plain_product(a, b).into_iter().zip(bias.iter().cycle());
        let expected: Vec<_> = sums.map(|(sum, &bias)| sum + f64::from(bias)).collect();
        let multiply = |out: &mut [f32]| Deep::new(a, b).unwrap().multiply(&[Epilogue::Bias(&bias)], out);
        check_kernel(&expected, &format!("{m} × {k} × {n}"), multiply);
    }
}

#[test]
fn nan_and_infinity_reach_only_their_own_row_and_column() {
    let mut random = Random(3);
    let (mut a, mut b) = (random.floats(7 * 9), random.floats(9 * 19));
    (a[10], a[62], b[18], b[40], a[2]) = (f32::NAN, f32::INFINITY, f32::NAN, f32::NEG_INFINITY, 0.0);
    check(&mut random, Matrix::row_major(&a, 7, 9), Matrix::row_major(&b, 9, 19));
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    let (m, k, n) = (150, 2100, 40);
    let (a, b) = (Random(4).floats(m * k), Random(5).floats(n * k));
    let b = Rhs::Plain(Matrix::row_major(&b, n, k).transposed());
    on_each_isa(|| {
        let all = product(Matrix::row_major(&a, m, k), b, n, &[]);
        for rows in [1, 5, 13] {
            let last = product(Matrix::row_major(&a[(m - rows) * k..], rows, k), b, n, &[]);
            assert_identical(&last, &all[(m - rows) * n..], "the last rows alone");
        }
    });
}

#[test]
fn views_that_leave_their_storage_are_refused() {
    let whole = Matrix::row_major(&[0.0; 9], 3, 3);
    let strides = [4, -1, isize::MAX, isize::MIN].map(|row_stride| Matrix { row_stride, ..whole });
    for bad in strides.into_iter().chain([1, usize::MAX].map(|offset| Matrix { offset, ..whole })) {
        assert!(std::panic::catch_unwind(|| product(bad, Rhs::Plain(whole), 3, &[])).is_err());
        assert!(std::panic::catch_unwind(|| product(whole, Rhs::Plain(bad), 3, &[])).is_err());
        assert!(std::panic::catch_unwind(|| Packed::new(bad)).is_err());
    }
}

#[test]
fn double_products_match() {
    for [m, k, n] in [[0, 3, 2], [2, 0, 3], [3, 2, 0], [1, 1, 1], [5, 7, 9], [133, 300, 21]] {
        let (a, b) = (Random(6).floats(m * k), Random(7).floats(k * n));
        let (a, b) = (Matrix::row_major(&a, m, k), Matrix::row_major(&b, k, n));
        on_each_isa(|| {
            let mut out = vec![f64::NAN; m * n];
            gemm_f64(&elements(a), &elements(b), m, k, n, &mut out);
            assert!(
                out.iter().zip(plain_product(a, b)).all(|(out, expected)| (out - expected).abs() < 1e-12)
            );
        });
    }
}
