//! Random programs, run compiled, plain and on the reference back end. `TALLOW_TEST_PROGRAMS` sets how many.
//!
//! Every value is `[rows, WIDTH]` and of order 1. Whatever jumps, such as a comparison or a rounding, is
//! applied only to the arguments, which are exact, so that rounding errors can't be magnified.

use tallow::{AttentionOptions, DType, Device, Tensor, checkpoint, compile, grad, jvp, keep, s, vmap};

use crate::support::difference;
use crate::support::samples::{Sampler, for_seeds};

const WIDTH: usize = 4;

type Smooth = fn(&Tensor, &Tensor) -> Tensor;

const SMOOTH: &[Smooth] = &[
    |a, b| (a + b) * 0.5,
    |a, b| a * b.tanh(),
    |a, b| (a + -b) / 2 * 1,
    |a, b| a / (b * b + 1),
    |a, _| a.gelu() - 0,
    |a, b| a.silu().sin() * b.sigmoid(),
    |a, _| (-a.square()).exp(),
    |a, b| (a * a + 1).log() * b.erf() / 2,
    |a, _| a.flip(0),
    |a, _| a.t().contiguous().t(),
    |a, _| a.t().reshape(a.all_dims()),
    |a, b| Tensor::concat(&[a.slice(s![1..]), b.slice(s![..1])], 0),
    |a, b| Tensor::stack(&[a.slice(s![.., ..;2]), b.slice(s![.., 1..;2])], -1).flatten(1..),
    |a, b| (a - (a * b.cos()).mean(keep(0))) / 2,
    |a, b| (a * b.tanh()).sum(keep(-1)).tanh() * b,
    |a, b| a * (b.sin() + 1).mean(..) / 2,
    |a, b| a.slice_update(0, -1, &b.slice(s![..1])),
    |a, b| a.take(&(Tensor::arange(b.dim(0)) * 3 % a.dim(0)), 0),
    |a, _| a.cumsum(0) / a.dim(0),
    |a, _| a * (Tensor::arange(a.dim(0)).unsqueeze(1) / a.dim(0)),
    |a, b| (a.matmul(&mixer()) + b.get(0, 0)).tanh() * 0.5 + b * 0.5,
    |a, b| b.matmul(&(a.t().matmul(b).t() / a.dim(0)).tanh()).gelu_tanh() / 4,
    |a, _| a.softmax(0),
    |a, _| by_hand(a),
    |a, b| by_hand(&(a.matmul(&b.t()) / 2 + b.get(1, 0))).matmul(a),
    |a, b| a.layer_norm(Some(&b.get(0, -1)), None, 0.5) / 2,
    |a, b| (a - a.mean(keep(1))) / (a.var(keep(1), 0) + 0.5).sqrt() * b.get(0, 0) / 2,
    |a, _| a * (a.square().mean(keep(-1)) + 0.5).rsqrt() * mixer().get(0, 1),
    |a, b| {
        heads(a)
            .attention(&heads(b), &heads(a), &AttentionOptions::new().causal(true))
            .get(0, 0)
            .transpose(0, 1)
            .flatten(1..)
    },
    |a, b| (a.cast(DType::F64) * b.cos()).cast(DType::F32),
];

/// From a value, an exact argument, and another value.
const JUMPING: &[fn(&Tensor, &Tensor, &Tensor) -> Tensor] = &[
    |a, exact, b| exact.gt(0).select(a, b),
    |a, exact, b| (exact.le(0.5) & exact.flip(1).ne(exact) | exact.eq(0)).select(0, a) + b * 0.25,
    |a, exact, _| a * (exact * 1.5).cast(DType::I32) / 2,
    |a, exact, _| (exact / 3).cast(DType::BF16).cast(DType::F32) * a,
    |a, exact, _| a * exact.relu().minimum(exact.flip(0).abs()),
    |a, exact, _| a.take_along_axis(&exact.argmax(keep(1)), 1) * exact.cast(DType::Bool),
    |a, exact, _| a * (exact * 2 - 1).max(keep(0)) / 3,
];

fn mixer() -> Tensor {
    Tensor::arange(WIDTH * WIDTH).reshape([WIDTH, WIDTH]).sin() / 2
}

fn by_hand(x: &Tensor) -> Tensor {
    let weights = (x - x.max(keep(-1)).stop_gradient()).exp();
    &weights / weights.sum(keep(-1))
}

fn heads(x: &Tensor) -> Tensor {
    x.unflatten(1, [2, -1]).transpose(0, 1).unsqueeze(0)
}

/// The values that the program with this seed computes. Its choices never depend on a size.
fn run(seed: u64, exact: &Tensor, start: &[Tensor], depth: u32) -> Vec<Tensor> {
    let (mut sampler, mut values) = (Sampler::new(seed), start.to_vec());
    for _ in 0..sampler.0.usize(1..if depth == 0 { 12 } else { 4 }) {
        let recent = values.len().saturating_sub(2)..values.len();
        let (a, b) = (&values[sampler.0.usize(recent)], &values[sampler.0.usize(..values.len())]);
        let (choice, inner_seed) = (sampler.0.u8(..if depth < 2 { 24 } else { 20 }), sampler.0.u64(..));
        let inner = |x: &Tensor| run(inner_seed, exact, &[b.clone(), x.clone()], depth + 1).pop().unwrap();
        values.push(match choice {
            0..16 => sampler.pick(SMOOTH)(a, b),
            16..20 => sampler.pick(JUMPING)(a, exact, b),
            20 => (grad(|x| (inner(x) * b).sum(..), a) / a.dim(0)).tanh(),
            21 => jvp(inner, a, b).1.tanh(),
            22 => vmap(inner, &Tensor::stack(&[a, b], 1), 1, 0).mean(0),
            _ => checkpoint(inner, a),
        });
    }
    values
}

#[test]
fn compiled_plain_and_reference_results_agree() {
    let count = std::env::var("TALLOW_TEST_PROGRAMS").map_or(300, |count| count.parse().unwrap());
    for_seeds(count, |sampler| {
        let (seed, stride) = (sampler.0.u64(..), sampler.0.usize(1..6));
        let program = |inputs: [Tensor; 2]| {
            run(seed, &inputs[0], &inputs, 0).into_iter().rev().step_by(stride).collect::<Vec<_>>()
        };
        let compiled =
            if sampler.0.bool() { compile(program).dynamic_axis("", 0, "rows") } else { compile(program) };
        for rows in [sampler.0.usize(1..4), sampler.pick(&[1, 2, 5, 19])] {
            let seed = sampler.0.u64(..);
            // Made anew for each run, so that a run is free to overwrite them.
            let inputs = || {
                let mut sampler = Sampler::new(seed);
                [(); 2].map(|()| {
                    sampler.filled(&[rows, WIDTH], DType::F32, |rng| f64::from(rng.i8(-8..=8)) / 8.0) * 1
                })
            };
            let expected = program(inputs().map(|input| input.to_device(Device::Reference)));
            for (way, actual) in
                [("plain", program(inputs())), ("compiled", compiled.call(inputs()).unwrap())]
            {
                if let Some(problem) =
                    actual.iter().zip(&expected).find_map(|(a, b)| difference(a, b, 1e-4, 1.0))
                {
                    panic!("{way}, with {rows} rows: {problem}\n{}", compiled.plan(&inputs()).unwrap());
                }
            }
        }
    });
}
