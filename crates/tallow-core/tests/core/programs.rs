//! Random programs, run compiled, plain and on the reference back end. `TALLOW_TEST_PROGRAMS` sets how many.
//!
//! Every value is `[rows, WIDTH]` and of order 1. Whatever jumps, such as a comparison or a rounding, is
//! applied only to the arguments, which are exact, so that rounding errors can't be magnified.

use tallow::*;

use crate::support::difference;
use crate::support::samples::{Sampler, for_seeds};
use crate::support::trial::tested;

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
    |a, b| a.layer_norm(Some(&b.get(0, -1)), None, 0.5) / 2,
    |a, b| (a - a.mean(keep(1))) / (a.var(keep(1), 0) + 0.5).sqrt() * b.get(0, 0) / 2,
    |a, _| a * (a.square().mean(keep(-1)) + 0.5).rsqrt() * mixer().get(0, 1),
    |a, b| (a.cast(DType::F64) * b.cos()).cast(DType::F32),
    |a, b| (1 - a) / (2 + b.tanh()) - 1 / (a.square() + 1).sqrt(),
    |a, b| a.tanh() * b.get(0, 0).get(0, 1) + b.get(0, -1).get(0, 0).sin(),
    |a, b| (a.log_softmax(1) + b.logsumexp(keep(1))) / 4,
    |a, _| a.pad(&[(1, 1), (0, 0)], 0.5).unfold(0, 3, 1).mean(-1),
    |a, b| b.index_add(&Tensor::arange(a.dim(0)).flip(0), a, 0) / 2,
    |a, _| {
        let (filters, spread) = (Tensor::stack(&[mixer(), mixer().t(), -mixer()], -1), mixer().get(0, 1) + 1);
        let image = a.t().unsqueeze(0).conv1d(&filters, None, &ConvOptions::new().padding(1));
        image.batch_norm(&mixer().get(0, 0), &spread, Some(&spread), None, 0.5).silu().get(0, 0).t() / 2
    },
];

/// Those whose cost grows with the square of the rows.
const QUADRATIC: &[Smooth] = &[
    |a, b| by_hand(&(a.matmul(&b.t()) / 2 + b.get(1, 0))).matmul(a),
    |a, b| by_hand(&(a.matmul(&b.t()) * -0.25)).matmul(b),
    |a, b| {
        let mixed = heads(a).attention(&heads(b), &heads(a), &AttentionOptions::new().causal(true));
        mixed.get(0, 0).transpose(0, 1).flatten(1..)
    },
];

/// From two values and a position among their rows.
const POSITIONED: &[fn(&Tensor, &Tensor, Dim) -> Tensor] = &[
    |a, b, at| a.slice_update(0, at, &b.narrow(0, at / 2, 1)),
    |a, b, at| (a + b.narrow(0, 0, at + 1).mean(keep(0))) / 2,
    |a, b, at| Tensor::arange(a.dim(0)).unsqueeze(1).le(at).select(a, b) * (at + 1) / a.dim(0),
    |a, b, at| Tensor::concat(&[a.narrow(0, at, a.dim(0) - at), b.narrow(0, 0, at).sin()], 0),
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
    |a, exact, _| a * (exact.cast(DType::F16) * 3 - 0.25).square().cast(DType::F32) / 8,
    |a, exact, _| a * ((exact * 8).cast(DType::I8).abs().cast(DType::U8) * 40 % 7) / 6,
    |a, exact, b| a.take_along_axis(&exact.argsort(1), 1) * exact.floor() + b * exact.lt(exact.flip(0)),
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

/// What all parts of a program share.
struct Program<'a> {
    exact: &'a Tensor,
    position: Dim,
    is_large: bool,
}

impl Program<'_> {
    /// The values that the part with this seed computes. Its choices never depend on a size.
    fn run(&self, seed: u64, start: &[Tensor], depth: u32) -> Vec<Tensor> {
        let (mut sampler, mut values) = (Sampler::new(seed), start.to_vec());
        for _ in 0..sampler.0.usize(1..if depth == 0 { 12 } else { 4 }) {
            let recent = values.len().saturating_sub(2)..values.len();
            let (a, b) = (&values[sampler.0.usize(recent)], &values[sampler.0.usize(..values.len())]);
            let (choice, inner_seed) = (sampler.0.u8(..if depth < 2 { 31 } else { 26 }), sampler.0.u64(..));
            let inner = |x: &Tensor| self.run(inner_seed, &[b.clone(), x.clone()], depth + 1).pop().unwrap();
            values.push(match choice {
                0..2 if !self.is_large => sampler.pick(QUADRATIC)(a, b),
                0..19 => sampler.pick(SMOOTH)(a, b),
                19..24 => sampler.pick(JUMPING)(a, self.exact, b),
                24..26 => sampler.pick(POSITIONED)(a, b, self.position),
                26 => (grad(|x| (inner(x) * b).sum(..), a) / a.dim(0)).tanh(),
                27 => jvp(inner, a, b).1.tanh(),
                28 => vmap(inner, &Tensor::stack(&[a, b], 1), 1, 0).mean(0),
                29 => compile(|x| inner(&x)).call(a.clone()).unwrap_or_else(Tensor::from),
                _ => checkpoint(inner, a),
            });
        }
        values
    }
}

#[test]
pub fn compiled_plain_and_reference_results_agree() {
    let count = std::env::var("TALLOW_TEST_PROGRAMS").map_or(300, |count| count.parse().unwrap());
    for_seeds(count, |sampler| {
        // Only a large program has whole tiles in its chains, and chains at all when it isn't compiled.
        let (seed, stride, is_large) = (sampler.0.u64(..), sampler.0.usize(1..6), sampler.0.u8(..32) == 0);
        let program = |(inputs, position): ([Tensor; 2], Dim)| {
            let values = Program { exact: &inputs[0], position, is_large }.run(seed, &inputs, 0);
            values.into_iter().rev().step_by(stride).collect::<Vec<_>>()
        };
        let compiled =
            if sampler.0.bool() { compile(program).dynamic_axis("", 0, "rows") } else { compile(program) };
        let (few, more) = (sampler.0.usize(1..4), sampler.pick(&[1, 2, 5, 19]));
        for rows in [few, if is_large { sampler.0.usize(512..600) } else { more }, few] {
            let (seed, position) = (sampler.0.u64(..), Dim::from(sampler.0.usize(..rows)));
            // Made anew for each run, so that a run is free to overwrite them.
            let argument = |device| {
                let mut sampler = Sampler::new(seed);
                let eighths = |rng: &mut fastrand::Rng| f64::from(rng.i8(-8..=8)) / 8.0;
                (
                    [(); 2].map(|()| sampler.filled(&[rows, WIDTH], DType::F32, eighths).to_device(device)),
                    position,
                )
            };
            let expected = program(argument(Device::Reference));
            let (plain, replayed) = (program(argument(tested())), compiled.call(argument(tested())));
            for (way, actual) in [("plain", plain), ("compiled", replayed.unwrap())] {
                if let Some(problem) =
                    actual.iter().zip(&expected).find_map(|(a, b)| difference(a, b, 1e-4, 1.0))
                {
                    let plan = compiled.plan(&argument(tested())).unwrap();
                    panic!("{way}, with {rows} rows: {problem}\n{plan}");
                }
            }
        }
    });
}
