//! Keys, and the distributions drawn from them.

use tallow::DType::{BF16, F16, F32, F64, U8, U32};
use tallow::{Device, Key, Tensor, Tree, grad, vmap};

use crate::support::{agree, assert_near};

const DRAWS: usize = 20_000;

/// Kolmogorov's test: the largest gap between the samples' distribution and `cdf`, at a level of 0.001.
#[track_caller]
fn assert_follows(samples: &Tensor, cdf: impl Fn(&Tensor) -> Tensor) {
    let found = cdf(&samples.cast(F64).sort(0));
    let gap = (found - Tensor::linspace(0.0, 1.0, DRAWS, F64)).abs().max(..).item::<f64>().unwrap();
    assert!(gap < 1.95 / (DRAWS as f64).sqrt(), "the distributions are {gap} apart");
}

#[track_caller]
fn assert_frequencies(samples: &Tensor, expected: &[f64]) {
    let counts = Tensor::zeros([expected.len()], F64).index_add(samples, 1, 0).to_vec::<f64>().unwrap();
    for (count, p) in counts.into_iter().zip(expected) {
        let (mean, deviation) = (DRAWS as f64 * p, (DRAWS as f64 * p * (1.0 - p)).sqrt());
        assert!((count - mean).abs() <= 4.0 * deviation, "{count} draws where {mean} are expected");
    }
}

fn normal_cdf(x: &Tensor) -> Tensor {
    0.5 + 0.5 * (x / 2f64.sqrt()).erf()
}

#[test]
fn floats_follow_their_distributions() {
    for (seed, dtype) in [F32, F64, F16, BF16].into_iter().enumerate() {
        let key = Key::new(seed as u64);
        let uniform = key.uniform([DRAWS], dtype);
        assert_eq!((uniform.dtype(), (uniform.ge(0) & uniform.lt(1)).all(..).item()), (dtype, Ok(true)));
        assert_follows(&uniform, Tensor::clone);
        assert_follows(&key.normal([DRAWS], dtype), normal_cdf);
        assert_follows(&key.gumbel([DRAWS], dtype), |x| (-(-x).exp()).exp());
        assert_follows(&key.laplace([DRAWS], dtype), |x| 0.5 - 0.5 * x.sign() * (-x.abs()).expm1());
        let [low, high] = [-0.5, 2.0].map(|bound| normal_cdf(&Tensor::new(bound)));
        assert_follows(&key.truncated_normal(-0.5, 2, [DRAWS], dtype), |x| {
            (normal_cdf(x) - &low) / (&high - &low)
        });
    }
    assert_near(&Key::new(0).truncated_normal(40, 50, [2], F32), &[40.0, 40.0]);
}

#[test]
fn normal_vectors_have_their_mean_and_covariance() {
    let (mean, covariance) = (Tensor::new([1.0, -2.0]), Tensor::new([[2.0, -1.0], [-1.0, 3.0]]));
    let samples = Key::new(5).multivariate_normal(&mean, &covariance, [DRAWS]);
    // Along (1, 2) the mean is -3 and the variance is 10.
    assert_follows(&((samples.matmul(&Tensor::new([1.0, 2.0])) + 3) / 10f64.sqrt()), normal_cdf);
}

#[test]
fn integers_follow_their_distributions() {
    let key = Key::new(1);
    assert_frequencies(&key.bernoulli(0.3, [DRAWS]).cast(U8), &[0.7, 0.3]);
    assert_frequencies(&(key.randint(-1, 2, [DRAWS]) + 1), &[1.0 / 3.0; 3]);
    let logits = Tensor::new([[0.1f32], [0.0], [0.9]]).log().broadcast_to([3, DRAWS]);
    assert_frequencies(&key.categorical(&logits, 0), &[0.1, 0.0, 0.9]);
    let orders = vmap(|key| key.permutation(4), &key.split_stacked(DRAWS), 0, 0);
    assert_frequencies(&orders.get(1, 0), &[0.25; 4]);
    assert_eq!(orders.sort(1).eq(Tensor::arange(4)).all(..).item(), Ok(true));
}

#[test]
fn keys_made_in_different_ways_are_unrelated() {
    let key = Key::new(1 << 40);
    let [a, b] = key.split();
    let keys =
        [a, b, key.fold_in(0), key.fold_in(1), key.fold_in(-1), key.fold_in(0).fold_in(0), Key::new(0), key];
    let words: Vec<_> = keys.iter().flat_map(|key| [key.bits([4]), key.tensors()[0].clone()]).collect();
    let repeats = Tensor::concat(&words, 0).sort(0).diff(1, 0).eq(0).sum(..);
    // The two seeds share their zeros: three of them.
    assert_eq!(repeats.item(), Ok(2));
}

#[test]
fn mapped_keys_give_what_each_gives_alone() {
    let (key, draw) = (Key::new(2), |key: &Key| key.normal([3], F32));
    let each = key.split::<4>().each_ref().map(draw);
    assert_eq!(vmap(draw, &key.split_stacked(4), 0, 0).to_bytes(), Tensor::stack(&each, 0).to_bytes());
    let each = [0, 1, 2].map(|step| draw(&key.fold_in(step)));
    let mapped = vmap(|step| draw(&key.fold_in(step)), &Tensor::arange(3), 0, 0);
    assert_eq!(mapped.to_bytes(), Tensor::stack(&each, 0).to_bytes());
}

/// The reference back end makes one word at a time on one thread.
#[test]
fn every_device_and_way_of_sharing_the_work_gives_the_same_bits() {
    for (keys, count) in [(1, 20_001), (3, 4099), (700, 3), (2, 0), (0, 2)] {
        let stacked = Key::new(3).split_stacked(keys);
        for draw in [
            |key: &Key, count: usize| key.bits([count]),
            |key: &Key, count| key.uniform([count], F32).view(U32),
        ] {
            agree(&stacked.tensors(), 0.0, |state| {
                vmap(|key| draw(key, count), &stacked.map_tensors(|_| state[0].clone()), 0, 0)
            });
        }
    }
    let moved = Key::new(3).map_tensors(|state| state.to_device(Device::Reference));
    assert_eq!(moved.bits([1]).device(), Device::Reference);
}

#[test]
fn a_gradient_passes_through_a_random_mask() {
    let mask = Key::new(4).bernoulli(0.5, [9]);
    let slope = grad(|x| Key::new(4).bernoulli(0.5, [9]).select(x, 0).sum(..), &Tensor::ones([9], F32));
    assert_eq!(slope.to_vec::<bool>(), mask.to_vec());
}
