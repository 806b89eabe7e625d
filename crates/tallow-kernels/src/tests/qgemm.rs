use half::f16;

use super::{Random, assert_identical, check_kernel, on_each_isa};
use crate::gemm::Epilogue;
use crate::map::Unary;
use crate::qgemm::{self, Blocks, PackedBlocks, Target, can_pack, multiply_decoded};
use crate::quant::{QType, decode};

fn multiply(a: &[f32], weights: &PackedBlocks, epilogue: &[Epilogue], out: &mut [f32]) {
    qgemm::multiply(a, &mut [Target { weights, epilogue, out }]);
}

/// Random blocks whose values are at most 1, and those values.
fn weights(random: &mut Random, kind: QType, len: usize) -> (Vec<u8>, Vec<f32>) {
    let (mut bytes, mut values) = (vec![0; len / kind.block_len() * kind.block_bytes()], vec![0.0; len]);
    for (block, values) in bytes.chunks_mut(kind.block_bytes()).zip(values.chunks_mut(kind.block_len())) {
        loop {
            block.fill_with(|| random.below(256) as u8);
            decode(kind, block, values);
            if values.iter().all(|value| value.abs() <= 1.0) && values.iter().any(|value| value.abs() > 0.01)
            {
                break;
            }
        }
    }
    (bytes, values)
}

/// Inputs that rounding to 8 bits leaves as they are.
fn exact_inputs(random: &mut Random, len: usize) -> Vec<f32> {
    let group = |_| {
        let (scale, peak) = (random.pick(&[0.0, 1.0 / 512.0, 1.0 / 256.0, 1.0 / 128.0]), random.below(32));
        let code =
            |index| if index == peak { random.pick(&[-127, 127]) } else { random.below(255) as i32 - 127 };
        (0..32).map(code).map(|code| code as f32 * scale).collect::<Vec<_>>()
    };
    (0..len / 32).flat_map(group).collect()
}

fn product(a: &[f32], weights: &[f32], k: usize) -> Vec<f64> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
    a.chunks(k).flat_map(|row| weights.chunks(k).map(move |weights| dot(row, weights))).collect()
}

#[test]
fn every_type_multiplies_as_its_decoded_values_do() {
    let mut random = Random(1);
    for &kind in QType::ALL {
        let k = 3 * kind.block_len();
        let sizes = [(1, 70, k), (2, 1, k), (7, 33, k), (13, 5, 1280), (301, 35, kind.block_len())];
        for (m, n, k) in sizes.into_iter().take(if can_pack(kind) { 5 } else { 3 }) {
            let ((bytes, values), a) = (weights(&mut random, kind, n * k), exact_inputs(&mut random, m * k));
            let (bias, residual) = (random.floats(n), random.floats(m * n));
            let epilogue =
                [Epilogue::Bias(&bias), Epilogue::Activation(Unary::Relu), Epilogue::Residual(&residual)];
            let finish = |(index, sum): (usize, f64)| {
                (sum + f64::from(bias[index % n])).max(0.0) + f64::from(residual[index])
            };
            let expected: Vec<_> = product(&a, &values, k).into_iter().enumerate().map(finish).collect();
            let blocks = Blocks { kind, bytes: &bytes, rows: n, cols: k };
            check_kernel(&expected, &format!("{kind}, {m} x {k} x {n}"), |out| match can_pack(kind) {
                true => multiply(&a, &PackedBlocks::new(blocks, &|_| ()), &epilogue, out),
                false => multiply_decoded(&a, blocks, &epilogue, out),
            });
        }
    }
}

#[test]
fn the_largest_codes_overflow_no_sum() {
    for &kind in QType::ALL.iter().filter(|&&kind| can_pack(kind)) {
        for (byte, input) in [(0xff, 1.0), (0xff, -1.0), (0x80, -1.0), (0x7f, 1.0), (0, 1.0)] {
            let (mut bytes, mut values) = (vec![byte; kind.block_bytes()], vec![0.0; kind.block_len()]);
            let halves = match kind {
                QType::Q2_K => 80..84,
                QType::Q3_K | QType::Q6_K => bytes.len() - 2..bytes.len(),
                QType::Q4_1 | QType::Q5_1 | QType::Q4_K | QType::Q5_K => 0..4,
                _ => 0..2,
            };
            bytes[halves]
                .chunks_mut(2)
                .for_each(|half| half.copy_from_slice(&f16::from_f32(0.125).to_le_bytes()));
            decode(kind, &bytes, &mut values);
            let blocks = Blocks { kind, bytes: &bytes, rows: 1, cols: values.len() };
            let a = vec![input; 2 * values.len()];
            check_kernel(&product(&a, &values, values.len()), kind.name(), |out| {
                multiply(&a, &PackedBlocks::new(blocks, &|_| ()), &[], out);
            });
        }
    }
}

#[test]
fn rows_are_rounded_to_8_bits_alike_alone_and_together() {
    let (mut random, m, n, k) = (Random(2), 9, 40, 2048);
    for kind in [QType::Q4_0, QType::Q8_0, QType::Q4_K, QType::Q6_K] {
        let ((bytes, values), mut a) = (weights(&mut random, kind, n * k), random.floats(m * k));
        (a[5], a[k + 40]) = (f32::NAN, f32::INFINITY);
        on_each_isa(|| {
            let packed = PackedBlocks::new(Blocks { kind, bytes: &bytes, rows: n, cols: k }, &|_| ());
            let (mut together, mut alone) = (vec![0.0; m * n], vec![0.0; m * n]);
            multiply(&a, &packed, &[], &mut together);
            a.chunks(k).zip(alone.chunks_mut(n)).for_each(|(row, out)| multiply(row, &packed, &[], out));
            assert_identical(&alone, &together, kind.name());
            // Each input is off by up to 1/254, evenly spread. This is six deviations for weights of 1.
            let tolerance = 6.0 * (k as f64 / 3.0).sqrt() / 254.0;
            for (actual, expected) in together.iter().zip(product(&a, &values, k)) {
                let is_close = (f64::from(*actual) - expected).abs() < tolerance;
                assert!(
                    if expected.is_finite() { is_close } else { !actual.is_finite() },
                    "{actual} {expected}"
                );
            }
        });
    }
}

#[test]
fn several_targets_get_what_each_would_alone() {
    let (mut random, kind, k, widths) = (Random(3), QType::Q4_0, 256, [700, 1, 45]);
    let blocks = widths.map(|n| (n, weights(&mut random, kind, n * k).0, random.floats(n)));
    for m in [1, 7] {
        let a = random.floats(m * k);
        on_each_isa(|| {
            let operands = blocks.each_ref().map(|(n, bytes, bias)| {
                (
                    PackedBlocks::new(Blocks { kind, bytes, rows: *n, cols: k }, &|_| ()),
                    [Epilogue::Bias(bias)],
                )
            });
            let mut together = widths.map(|n| vec![0.0; m * n]);
            let targets = operands.iter().zip(&mut together);
            let targets = targets.map(|((weights, epilogue), out)| Target { weights, epilogue, out });
            qgemm::multiply(&a, &mut targets.collect::<Vec<_>>());
            for ((weights, epilogue), together) in operands.iter().zip(together) {
                let mut alone = vec![0.0; together.len()];
                multiply(&a, weights, epilogue, &mut alone);
                assert_identical(&alone, &together, "a target");
            }
        });
    }
}
