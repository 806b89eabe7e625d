use super::{Random, assert_close, assert_identical, check_kernel, on_each_isa};
use crate::reduce;
use crate::rows::{
    layer_norm, layer_norm_backward, log_softmax, log_softmax_backward, rms_norm, rms_norm_backward, softmax,
    softmax_backward,
};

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

#[test]
fn gradients_match_their_formulas() {
    let mut random = Random(9);
    for (count, width) in [(1, 1), (3, 7), (2, 33), (300, 100), (5, 3000)] {
        let (x, gradient, weight) =
            (random.floats(count * width), random.floats(count * width), random.floats(width));
        let wide = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>();
        let each_row = || x.chunks(width).map(wide).zip(gradient.chunks(width).map(wide));
        let sum = |term: &dyn Fn(usize) -> f64| (0..width).map(term).sum::<f64>();

        // These take the forward result, and any values that are at most 0 will do for it.
        let y: Vec<_> = x.iter().map(|x| -x.abs()).collect();
        let (mut through_softmax, mut through_log) = (Vec::new(), Vec::new());
        for (x, g) in each_row() {
            let (mean, total) = (sum(&|i| -x[i].abs() * g[i]), sum(&|i| g[i]));
            through_softmax.extend((0..width).map(|i| -x[i].abs() * (g[i] - mean)));
            through_log.extend((0..width).map(|i| g[i] - (-x[i].abs()).exp() * total));
        }
        check_kernel(&through_softmax, "softmax", |out| {
            out.copy_from_slice(&gradient);
            softmax_backward(&y, width, out);
        });
        check_kernel(&through_log, "log_softmax", |out| {
            out.copy_from_slice(&gradient);
            log_softmax_backward(&y, width, out);
        });

        for centres in [false, true] {
            let (mut expected, mut parameters) = (Vec::new(), vec![0.0; 2 * width]);
            let mean = |term: &dyn Fn(usize) -> f64| sum(term) / width as f64;
            for (x, g) in each_row() {
                let weighted = |i: usize| g[i] * f64::from(weight[i]);
                let (centre, shift) = if centres { (mean(&|i| x[i]), mean(&weighted)) } else { (0.0, 0.0) };
                let factor = (mean(&|i| (x[i] - centre).powi(2)) + 0.25).powf(-0.5);
                let unit = |i: usize| (x[i] - centre) * factor;
                let along = mean(&|i| unit(i) * weighted(i));
                for i in 0..width {
                    expected.push((weighted(i) - shift - unit(i) * along) * factor);
                    parameters[i] += g[i] * unit(i);
                    parameters[width + i] += g[i];
                }
            }
            expected.extend(&parameters[..if centres { 2 * width } else { width }]);
            let kernel = if centres { layer_norm_backward } else { rms_norm_backward };
            check_kernel(&expected, "a norm", |out| {
                let (out, parameters) = out.split_at_mut(x.len());
                out.copy_from_slice(&gradient);
                kernel(&x, &weight, 0.25, out, parameters);
            });
        }
    }
}
