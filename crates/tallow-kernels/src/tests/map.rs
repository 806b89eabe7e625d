use std::f64::consts::{PI, SQRT_2};

use half::{bf16, f16};

use super::{Random, assert_identical, identical, on_each_isa};
use crate::convert::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};
use crate::map::{Binary, Source, Unary, binary, unary};

const SPECIAL: [f32; 13] = {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    [0.0, -0.0, 1.0, -1.0, nan, -nan, inf, -inf, f32::MAX, f32::MIN, f32::MIN_POSITIVE, 1e-45, -1e-45]
};

enum Bound {
    Exact,
    Ulps(f64),
    TimesInput(f64),
}

/// e⁻ˣ, overflowing where it does in PyTorch's `f32` sigmoid.
fn decay(x: f64) -> f64 {
    if (-x).exp() > f64::from(f32::MAX) { f64::INFINITY } else { (-x).exp() }
}

fn gelu_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

type Definition = (Unary, fn(f64) -> f64, Bound);

const FUNCTIONS: [Definition; 12] = [
    (Unary::Neg, |x| -x, Bound::Exact),
    (Unary::Abs, f64::abs, Bound::Exact),
    (Unary::Sqrt, f64::sqrt, Bound::Exact),
    (Unary::Relu, |x| if x < 0.0 { 0.0 } else { x }, Bound::Exact),
    (Unary::Exp, f64::exp, Bound::Ulps(1.5)),
    (Unary::Log, f64::ln, Bound::Ulps(1.5)),
    (Unary::Tanh, f64::tanh, Bound::Ulps(3.0)),
    (Unary::Erf, libm::erf, Bound::Ulps(2.0)),
    (Unary::Sigmoid, |x| 1.0 / (1.0 + decay(x)), Bound::Ulps(3.0)),
    (Unary::Silu, |x| x / (1.0 + decay(x)), Bound::Ulps(4.0)),
    (Unary::Gelu, |x| 0.5 * x * libm::erfc(-x / SQRT_2), Bound::TimesInput(2e-7)),
    (Unary::GeluTanh, gelu_tanh, Bound::TimesInput(2e-7)),
];

/// The error as a fraction of its bound.
fn error(x: f32, actual: f32, exact: f64, bound: &Bound) -> f64 {
    let rounded = exact as f32;
    let ulp = |value: f32| f64::from(value.abs()) - f64::from(value.abs().next_down());
    let allowed = match *bound {
        _ if identical(actual, rounded) => return 0.0,
        _ if !rounded.is_finite() || !actual.is_finite() || exact == 0.0 && x == 0.0 => 0.0,
        Bound::Exact => 0.0,
        Bound::Ulps(ulps) => ulps * ulp(rounded),
        Bound::TimesInput(factor) => (factor * f64::from(x.abs())).max(ulp(0.0)),
    };
    if allowed == 0.0 { f64::INFINITY } else { (f64::from(actual) - exact).abs() / allowed }
}

fn check_bounds(inputs: impl Iterator<Item = Vec<f32>> + Clone) {
    for (op, function, bound) in &FUNCTIONS {
        let mut worst = (0.0, 0.0, "");
        for x in inputs.clone() {
            let exact: Vec<f64> = x.iter().map(|&x| function(x.into())).collect();
            on_each_isa(|| {
                let mut out = vec![0.0; x.len()];
                unary(*op, Source::Slice(&x), &mut out);
                for ((&x, &actual), &exact) in x.iter().zip(&out).zip(&exact) {
                    let error = error(x, actual, exact, bound);
                    if error > worst.0 {
                        worst = (error, x, crate::isa());
                    }
                }
            });
        }
        let report = format!("{op:?}({:e}) on {} errs by {:.2} of its bound", worst.1, worst.2, worst.0);
        println!("{report}");
        assert!(worst.0 <= 1.0, "{report}");
    }
}

#[test]
fn functions_keep_their_error_bounds() {
    let every_magnitude = (0..=u32::MAX).step_by(16411).map(f32::from_bits).collect();
    let scaled = |scale: f32| Random(1).floats(100_000).iter().map(|x| x * scale).collect();
    check_bounds([SPECIAL.to_vec(), every_magnitude, scaled(7.0), scaled(110.0)].into_iter());
}

#[test]
#[ignore = "takes minutes"]
fn functions_keep_their_error_bounds_on_every_input_of_moderate_size() {
    let binade =
        |exponent: i32| (1 << 23..1 << 24).map(move |mantissa| mantissa as f32 * 2f32.powi(exponent - 23));
    check_bounds((-4..7).map(|exponent| binade(exponent).flat_map(|x| [x, -x]).collect()));
}

#[test]
fn a_result_does_not_depend_on_position_length_or_source() {
    let x: Vec<f32> = Random(2).floats(70).iter().map(|x| x * 4.0).chain(SPECIAL).collect();
    on_each_isa(|| {
        for (op, ..) in FUNCTIONS {
            let (mut whole, case) = (x.clone(), format!("{op:?}"));
            unary(op, Source::Output, &mut whole);
            for start in 0..x.len() {
                let mut out = vec![7.0; x.len() + 1];
                unary(op, Source::Slice(&x[start..]), &mut out[start..x.len()]);
                assert_identical(&out[start..], &[&whole[start..], &[7.0]].concat(), &case);
                unary(op, Source::Splat(x[start]), &mut out[..start]);
                assert_identical(&out[..start], &vec![whole[start]; start], &case);
            }
        }
    });
}

#[test]
fn binary_functions_round_correctly_from_every_source() {
    type Definition = (Binary, fn(f64, f64) -> f64);
    let functions: [Definition; 6] = [
        (Binary::Add, |a, b| a + b),
        (Binary::Sub, |a, b| a - b),
        (Binary::Mul, |a, b| a * b),
        (Binary::Div, |a, b| a / b),
        (Binary::Max, |a, b| if a.is_nan() || a > b { a } else { b }),
        (Binary::Min, |a, b| if a.is_nan() || a < b { a } else { b }),
    ];
    let values: Vec<f32> = Random(3).floats(26).into_iter().chain(SPECIAL).collect();
    on_each_isa(|| {
        for (op, function) in functions {
            for &value in &values {
                let repeated = vec![value; values.len()];
                let check = |a: Source, b: Source, inputs: [&[f32]; 2]| {
                    let mut out = values.clone();
                    binary(op, a, b, &mut out);
                    let pairs = inputs[0].iter().zip(inputs[1]);
                    let expected: Vec<f32> =
                        pairs.map(|(&a, &b)| function(a.into(), b.into()) as f32).collect();
                    assert_identical(&out, &expected, &format!("{op:?} of {a:?} and {b:?}"));
                };
                check(Source::Slice(&values), Source::Splat(value), [&values, &repeated]);
                check(Source::Splat(value), Source::Output, [&repeated, &values]);
                check(Source::Output, Source::Slice(&repeated), [&values, &repeated]);
                check(Source::Output, Source::Output, [&values, &values]);
            }
        }
    });
}

#[test]
#[should_panic(expected = "differ in length")]
fn a_short_operand_is_refused() {
    unary(Unary::Neg, Source::Slice(&[1.0]), &mut [0.0; 2]);
}

#[test]
fn conversions_agree_with_the_half_crate() {
    macro_rules! check {
        ($half:ident, $widen:ident, $narrow:ident) => {
            let halves: Vec<$half> = (0..=u16::MAX).chain(1..4).map($half::from_bits).collect();
            let exact: Vec<f32> = halves.iter().map(|half| half.to_f32()).collect();
            // Every tie, and its neighbours on both sides.
            let ties = exact.windows(2).map(|pair| pair[0].midpoint(pair[1])).chain([65520.0]);
            let mut x: Vec<f32> = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).collect();
            x.extend(exact.iter().chain(&SPECIAL).chain(&[0x7f80_0001, u32::MAX].map(f32::from_bits)));
            let rounded: Vec<f32> = x.iter().map(|&x| $half::from_f32(x).to_f32()).collect();
            on_each_isa(|| {
                let (mut wide, mut narrow) = (vec![0.0; halves.len()], vec![$half::ZERO; x.len()]);
                $widen(&halves, &mut wide);
                assert_identical(&wide, &exact, stringify!($widen));
                $narrow(&x, &mut narrow);
                let narrow: Vec<f32> = narrow.iter().map(|half| half.to_f32()).collect();
                assert_identical(&narrow, &rounded, stringify!($narrow));
            });
        };
    }
    check!(f16, f16_to_f32, f32_to_f16);
    check!(bf16, bf16_to_f32, f32_to_bf16);
}
