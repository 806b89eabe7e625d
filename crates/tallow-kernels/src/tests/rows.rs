use super::{Random, assert_close, assert_identical, on_each_isa};
use crate::reduce;
use crate::rows::{layer_norm, log_softmax, rms_norm, softmax};

const WIDTHS: [usize; 13] = [1, 2, 7, 8, 15, 16, 17, 33, 63, 100, 384, 1025, 50_001];

#[test]
fn reductions_match_plain_loops() {
    on_each_isa(|| {
        for len in (0..70).chain(WIDTHS) {
            for shift in [-2.0, 2.0] {
                let x: Vec<f32> = Random(1).floats(len).iter().map(|x| x + shift).collect();
                assert_close(&[reduce::sum(&x)], &[x.iter().map(|&x| f64::from(x)).sum()], 3e-7, "sum");
                assert_eq!(reduce::max(&x), x.iter().copied().fold(f32::NEG_INFINITY, f32::max));
                assert_eq!(reduce::min(&x), x.iter().copied().fold(f32::INFINITY, f32::min));
            }
        }
    });
}

#[test]
fn reductions_see_a_nan_or_an_infinity_anywhere() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    on_each_isa(|| {
        for position in 0..150 {
            for (value, expected) in [(nan, [nan; 3]), (inf, [inf, inf, 1.0]), (-inf, [-inf, 1.0, -inf])] {
                let mut x = [1.0; 150];
                x[position] = value;
                let actual = [reduce::sum(&x), reduce::max(&x), reduce::min(&x)];
                assert_identical(&actual, &expected, &format!("{value} at {position}"));
            }
        }
    });
}

#[test]
fn a_long_sum_does_not_drift() {
    let x = vec![0.1; 5_000_003];
    on_each_isa(|| assert_close(&[reduce::sum(&x)], &[f64::from(x[0]) * x.len() as f64], 5e-7, "sum"));
}

/// Checks a kernel, in place and not, on rows that are plain, spread, far from 0, constant or not finite.
fn check(width: usize, kernel: impl Fn(Option<&[f32]>, &mut [f32]), reference: impl Fn(&[f64]) -> Vec<f64>) {
    let mut random = Random(width as u64);
    let mut x = Vec::new();
    for (scale, shift) in [(1.0, 0.0), (200.0, 0.0), (1.0, 1e5), (1e-3, -40.0), (0.0, 1234.567), (0.0, 0.0)] {
        x.extend(random.floats(width).iter().map(|x| x * scale + shift));
    }
    for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let mut row = random.floats(width);
        row[random.below(width)] = special;
        x.extend(row.into_iter().chain(vec![special; width]));
    }
    let exact: Vec<f64> = x.iter().map(|&x| x.into()).collect();
    let expected: Vec<f64> = exact.chunks(width).flat_map(reference).collect();
    on_each_isa(|| {
        let (mut out, mut in_place, case) = (vec![7.0; x.len()], x.clone(), format!("width {width}"));
        kernel(Some(&x), &mut out);
        kernel(None, &mut in_place);
        assert_close(&out, &expected, 1e-6, &case);
        assert_identical(&in_place, &out, &case);
    });
}

fn plain_log_softmax(row: &[f64]) -> Vec<f64> {
    let peak = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let log_sum = row.iter().map(|x| (x - peak).exp()).sum::<f64>().ln();
    row.iter().map(|x| x - peak - log_sum).collect()
}

#[test]
fn softmaxes_match_their_definitions() {
    for width in WIDTHS {
        let plain_softmax = |row: &[f64]| plain_log_softmax(row).into_iter().map(f64::exp).collect();
        check(width, |x, out| softmax(x, width, out), plain_softmax);
        check(width, |x, out| log_softmax(x, width, out), plain_log_softmax);
    }
}

#[test]
fn softmax_keeps_small_probabilities_and_zeroes_masked_ones() {
    let x: Vec<f32> = (0..80).map(|x| -x as f32).chain([f32::NEG_INFINITY]).collect();
    let expected = plain_log_softmax(&x.iter().map(|&x| x.into()).collect::<Vec<_>>());
    on_each_isa(|| {
        let mut out = x.clone();
        softmax(None, x.len(), &mut out);
        assert_eq!(out[80], 0.0);
        assert_close(&out.iter().map(|p| p.ln()).collect::<Vec<_>>(), &expected, 4e-7, "logarithms");
    });
}

#[test]
fn norms_match_their_definitions() {
    for width in WIDTHS {
        let (weight, bias, eps) = (Random(1).floats(width), Random(2).floats(width), 1e-5);
        let plain_rms_norm = |row: &[f64]| -> Vec<f64> {
            let size = (row.iter().map(|x| x * x).sum::<f64>() / width as f64 + f64::from(eps)).sqrt();
            row.iter().zip(&weight).map(|(x, &weight)| x / size * f64::from(weight)).collect()
        };
        let plain_layer_norm = |row: &[f64]| {
            let mean = row.iter().sum::<f64>() / width as f64;
            let centred: Vec<f64> = row.iter().map(|x| x - mean).collect();
            plain_rms_norm(&centred).iter().zip(&bias).map(|(x, &bias)| x + f64::from(bias)).collect()
        };
        check(width, |x, out| rms_norm(x, &weight, eps, out), plain_rms_norm);
        check(width, |x, out| layer_norm(x, &weight, &bias, eps, out), plain_layer_norm);
    }
}

#[test]
#[should_panic(expected = "10 elements are not rows of 4")]
fn only_whole_rows_are_taken() {
    softmax(None, 0, &mut []);
    softmax(None, 4, &mut []);
    softmax(None, 4, &mut [0.0; 10]);
}
