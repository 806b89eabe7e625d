//! Sizes and types that take a GPU down other paths than the small ones do. The reference would be too slow for
//! them, so they are compared with the CPU.

use tallow::{
    AttentionOptions, ConvOptions, DType, Device, Key, PoolOptions, QTensor, QType, Tensor, Tree, grad,
};

use crate::support::difference;
use crate::support::trial::tested;

pub const ALL: &[fn()] = &[
    functions_over_their_whole_range,
    casts_of_extreme_values,
    wide_integers,
    products,
    quantized_matrices,
    long_folds_scans_and_sorts,
    long_scatters,
    convolutions,
    attention,
    random_numbers,
];

pub fn noise(seed: u64, shape: &[usize]) -> Tensor {
    Tensor::from_vec(Key::new(seed).normal(shape, DType::F32).to_vec::<f32>().unwrap(), shape)
}

/// `floor` is the size of the terms that may cancel in a result.
#[track_caller]
pub fn as_on_cpu<Y: Tree>(inputs: &[&Tensor], floor: f64, function: impl Fn(&[Tensor]) -> Y) {
    let on =
        |device: Device| function(&inputs.iter().map(|&input| input.to_device(device)).collect::<Vec<_>>());
    let (actual, expected) = (on(tested()), on(Device::Cpu));
    for (index, (actual, expected)) in actual.tensors().into_iter().zip(expected.tensors()).enumerate() {
        if let Some(problem) = difference(actual, expected, 1e-5, floor) {
            panic!("result {index}: {problem}");
        }
    }
}

fn functions_over_their_whole_range() {
    let sizes = (Tensor::arange(400) * 0.1 - 20.0).cast(DType::F64);
    let near_one = 1 - (Tensor::arange(20).cast(DType::F64) * -0.7).exp();
    let sizes = Tensor::concat(&[(&sizes * 4).exp(), sizes.abs() * 2, (sizes / 4).exp(), near_one], 0);
    let x = Tensor::concat(&[-&sizes, sizes], 0).cast(DType::F32);
    let functions = [
        Tensor::sin,
        Tensor::cos,
        Tensor::tan,
        Tensor::asin,
        Tensor::acos,
        Tensor::atan,
        Tensor::sinh,
        Tensor::cosh,
        Tensor::tanh,
        Tensor::asinh,
        Tensor::acosh,
        Tensor::atanh,
        Tensor::expm1,
        Tensor::log,
        Tensor::log1p,
        Tensor::erfinv,
    ];
    // The CPU's own kernels are only accurate in absolute terms here, so it computes in f64.
    let exactly = |x: &Tensor| if x.device() == Device::Cpu { x.cast(DType::F64) } else { x.clone() };
    for function in functions.into_iter().chain([Tensor::erf as fn(&Tensor) -> Tensor]) {
        as_on_cpu(&[&x], 1e-30, |x| function(&exactly(&x[0])).cast(DType::F32));
    }
    as_on_cpu(&[&x, &x.roll(77, 0)], 1e-30, |x| (exactly(&x[0]) % exactly(&x[1])).cast(DType::F32));
}

fn casts_of_extreme_values() {
    let limits = [
        0.5,
        1.5,
        255.9,
        65519.0,
        65520.0,
        3e9,
        1e19,
        1e20,
        6.1e-5,
        3e-8,
        1.0 + 2f32.powi(-11),
        f32::INFINITY,
        f32::NAN,
    ];
    let x = Tensor::concat(&[Tensor::new(limits), -Tensor::new(limits)], 0);
    for dtype in
        [DType::Bool, DType::U8, DType::I16, DType::I32, DType::U64, DType::I64, DType::F16, DType::BF16]
    {
        as_on_cpu(&[&x], 0.0, |x| x[0].cast(dtype).cast(DType::F32));
    }
}

fn wide_integers() {
    let words = Key::new(0).bits([2, 400]).to_bytes().unwrap();
    let all = Tensor::from_bytes(&words, DType::I64, [2, 200]);
    let (a, b) = (all.get(0, 0), all.get(0, 1) >> (Tensor::arange(200) % 66));
    for dtype in [DType::I64, DType::U64] {
        as_on_cpu(&[&a.cast(dtype), &b.cast(dtype)], 0.0, |x| {
            let (a, b) = (&x[0], &x[1]);
            [
                a * b + a,
                a.divmod(b).0,
                a % b,
                (a << (b & 127)) ^ (a >> (b & 127)),
                a.maximum(b),
                b.cast(DType::F32),
            ]
        });
    }
}

/// Several tiles of each shape, terms cut into parts, thin operands on either side, and half-precision weights.
fn products() {
    for [m, k, n] in [[20, 40, 70], [70, 33, 130], [8, 1100, 9], [1, 3000, 7], [300, 50, 2], [2048, 3, 2050]]
    {
        let (a, b, bias) = (noise(0, &[m, k]), noise(1, &[n, k]), noise(2, &[n]));
        as_on_cpu(&[&a, &b, &bias], (k as f64).sqrt(), |x| (x[0].matmul(&x[1].t()) + &x[2]).gelu());
    }
    let (a, b) = (noise(0, &[3, 18, 40]), noise(1, &[3, 18, 70]));
    as_on_cpu(&[&a, &b], 5.0, |x| x[0].t().matmul(&x[1]));
    as_on_cpu(&[&a, &noise(2, &[40, 9]).cast(DType::BF16)], 5.0, |x| x[0].matmul(&x[1]));
}

fn quantized_matrices() {
    use QType::*;

    for kind in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4] {
        // Any bytes are valid blocks. Without this bit, no scale among them is huge.
        let length = 6 * 512 / kind.block_len() * kind.block_bytes();
        let bytes = Key::new(1).bits([length]).cast(DType::U8).reshape([6, -1]);
        let bytes = if kind == MXFP4 {
            bytes & 0x7f
        } else {
            &bytes & (0xff - Tensor::arange(length / 6) % 2 * 0x40).cast(DType::U8)
        };
        let matrix = |blocks: &Tensor| QTensor::from_blocks(blocks.clone(), kind, &[6, 512]).unwrap();
        let largest = f64::from(matrix(&bytes).dequantize().abs().max(..).item::<f32>().unwrap());
        as_on_cpu(&[&bytes], largest / 10.0, |x| matrix(&x[0]).dequantize());
        // The CPU's own product rounds its other operand.
        let project = |blocks: &Tensor, x: &Tensor| match x.device() {
            Device::Cpu => x.matmul(&matrix(blocks).dequantize().t()),
            _ => matrix(blocks).project(x),
        };
        as_on_cpu(&[&bytes, &noise(2, &[2, 512])], largest * 10.0, |x| project(&x[0], &x[1]));
        if matches!(kind, Q8_0 | Q4_0 | Q4_K | Q6_K) {
            as_on_cpu(&[&bytes, &noise(2, &[7, 512])], largest * 10.0, |x| project(&x[0], &x[1]));
        }
        if kind == Q6_K {
            as_on_cpu(&[&bytes, &noise(2, &[7, 512])], largest, |x| {
                grad(|rows| project(&x[0], rows).sum(..), &x[1])
            });
        }
    }
}

fn long_folds_scans_and_sorts() {
    for shape in [[2, 70_001], [70_001, 2], [300, 301]] {
        let x = noise(0, &shape);
        as_on_cpu(&[&x], 300.0, |x| {
            (x[0].sum(0), x[0].sum(1), x[0].argmax(0), x[0].argmin(1), x[0].square().max(..))
        });
        as_on_cpu(&[&(&x * 9).cast(DType::I32)], 0.0, |x| (x[0].cumsum(1), (&x[0] * 3 - 1).abs().argmax(1)));
    }
    let (wide, weight) = (noise(1, &[3, 3000]), noise(2, &[3000]));
    as_on_cpu(&[&wide, &weight], 1.0, |x| {
        (x[0].log_softmax(-1), x[0].layer_norm(Some(&x[1]), Some(&x[1]), 1e-5))
    });
    as_on_cpu(&[&(wide * 20).round()], 0.0, |x| {
        (x[0].argsort(1), x[0].argsort_descending(1), x[0].cummax(1))
    });
}

fn long_scatters() {
    let ids = Key::new(0).bits([17_000]).cast(DType::I64) % 50 - 25;
    as_on_cpu(&[&noise(1, &[25]), &ids, &noise(2, &[17_000])], 30.0, |x| {
        (x[0].scatter_add(&x[1], &x[2], 0), x[0].put_along_axis(&x[1], &x[2], 0))
    });
    as_on_cpu(&[&noise(1, &[25, 40]), &ids.narrow(0, 0, 300)], 1.0, |x| {
        grad(|table| table.take(&x[1], 0).sin().sum(..), &x[0])
    });
}

fn convolutions() {
    let (x, weight, options) =
        (noise(0, &[3, 12, 21, 19]), noise(1, &[80, 6, 3, 3]), ConvOptions::new().groups(2).padding(1));
    as_on_cpu(&[&x, &weight, &noise(2, &[3, 80, 21, 19])], 30.0, |x| {
        let conv = |(image, weight): &(Tensor, Tensor)| image.conv2d(weight, None, &options);
        let inputs = (x[0].clone(), x[1].clone());
        ((conv(&inputs) + &x[2]).relu(), grad(|inputs| (conv(inputs) * &x[2]).sum(..), &inputs))
    });
    as_on_cpu(&[&x], 1.0, |x| {
        (x[0].adaptive_avg_pool2d(1), x[0].max_pool2d(3, &PoolOptions::new().stride(2)))
    });
}

/// Several tiles of queries, keys and depth, packed sequences that straddle them, and decoding from a half cache.
fn attention() {
    let (q, k, v) = (noise(0, &[1, 4, 140, 24]), noise(1, &[1, 2, 140, 24]), noise(2, &[1, 2, 140, 70]));
    let (causal, segments) = (AttentionOptions::new().causal(true), Tensor::new([0, 3, 3, 70, 129, 140]));
    as_on_cpu(&[&q, &k, &v, &segments], 1.0, |x| {
        let attend = |q: &Tensor, options: &AttentionOptions| q.attention(&x[1], &x[2], options);
        let [half_k, half_v] = [&x[1], &x[2]].map(|cached| cached.cast(DType::F16));
        [
            attend(&x[0], &causal),
            attend(&x[0].narrow(2, 0, 20), &causal),
            attend(&x[0], &AttentionOptions::new().segments(&x[3])),
            x[0].narrow(2, 5, 1).attention(&half_k, &half_v, &causal),
        ]
    });
}

fn random_numbers() {
    let on = |device| Key::new(3).to_device(device);
    for draw in [|key: Key| key.bits([3, 1001]), |key: Key| key.uniform([1001], DType::F32)] {
        assert_eq!(difference(&draw(on(tested())), &draw(on(Device::Cpu)), 0.0, 0.0), None);
    }
}
