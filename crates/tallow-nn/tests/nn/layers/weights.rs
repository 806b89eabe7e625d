//! Fresh weights and initialisers.

use std::f64::consts::SQRT_2;

use tallow::{DType, Key, Result, Tensor, Tree};
use tallow_nn::*;

use super::{assert_close, by_name, expected, message, values};

/// Compares each fresh tensor's mean, spread and largest size with those of PyTorch's.
#[track_caller]
fn check_fresh<L: Tree>(case: &str, build: impl FnOnce(&Weights) -> Result<L>) {
    let (actual, expected) = (by_name(&build(&Weights::random(0)).unwrap()), expected("fresh", case));
    assert!(actual.keys().eq(expected.keys()), "{case}");
    for (name, x) in actual {
        let (x, theirs) = (x.cast(DType::F32), values(&expected[&name]));
        let ours = values(&Tensor::stack(&[x.mean(..), x.std(.., 0), x.abs().max(..)], 0));
        // Sampling error, for 400 values or more. A normal tensor's largest size is far from a uniform one's.
        let allowed = [0.2 * theirs[1], 0.1 * theirs[1], 0.25 * theirs[2]];
        let agree = (0..3).all(|index| (ours[index] - theirs[index]).abs() <= allowed[index]);
        assert!(agree, "{case}.{name}: {ours:?} is unlike {theirs:?}");
    }
}

#[test]
fn layers_start_as_in_pytorch() {
    let options = TransformerOptions::new(400, 2, 500);
    check_fresh("linear", |w| Linear::new(20, 600, w));
    check_fresh("bilinear", |w| Bilinear::new(3, 7, 600, w));
    check_fresh("embedding", |w| Embedding::new(100, 50, w));
    check_fresh("conv", |w| Conv2d::grouped(6, 600, [2, 3], 2, true, w));
    check_fresh("conv_transpose", |w| ConvTranspose1d::grouped(4, 600, [3], 2, true, w));
    check_fresh("batch_norm", |w| BatchNorm::new(3, w));
    check_fresh("group_norm", |w| GroupNorm::new(1, 3, 1e-5, w));
    check_fresh("prelu", |w| Prelu::new(1, w));
    check_fresh("lstm", |w| Lstm::new(&RecurrentOptions::new(10, 150), w));
    check_fresh("encoder_layer", |w| TransformerEncoderLayer::new(&options, w));
    check_fresh("transformer", |w| Transformer::new(1, 0, &options, w));
    let padded = Embedding::with_padding(2, 1, 1, &Weights::random(0)).unwrap();
    assert_eq!(values(&padded.table().to_tensor().eq(0)), [0.0, 1.0]);
}

#[test]
fn initialisers_match_pytorch() {
    let check = |case, init, shape: &[usize]| {
        check_fresh(case, |w| {
            Ok(std::collections::BTreeMap::from([(
                "weight".to_string(),
                w.get_or_init("weight", shape, init)?,
            )]))
        });
    };
    check("glorot_normal", Init::GlorotNormal { gain: 2.0 }, &[64, 32, 3]);
    check("glorot_uniform", Init::GlorotUniform { gain: 2.0 }, &[64, 32, 3]);
    check("he_normal", Init::HeNormal { gain: SQRT_2 }, &[64, 32, 3]);
    check("he_uniform", Init::HeUniform { gain: SQRT_2 }, &[64, 32, 3]);
    check("orthogonal", Init::Orthogonal { gain: 2.0 }, &[64, 32, 3]);
    check("sparse", Init::Sparse { sparsity: 0.3, std: 2.0 }, &[128, 64]);
}

#[test]
fn structured_initialisers_have_their_structure() {
    let key = Key::new(1);
    let [tall, wide] = [[5, 3], [3, 5]].map(|shape| Init::Orthogonal { gain: 1.0 }.sample(&key, shape));
    assert_close("columns", &tall.t().matmul(&tall), &Tensor::eye(3, DType::F32));
    assert_close("rows", &wide.matmul(&wide.t()), &Tensor::eye(3, DType::F32));
    assert_eq!(
        values(&Init::Sparse { sparsity: 0.25, std: 1.0 }.sample(&key, [10, 4]).eq(0).sum(0)),
        [3.0; 4]
    );
    assert_eq!(values(&Init::Identity.sample(&key, [2, 3])), [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    assert!(message(&Init::HeNormal { gain: 1.0 }.sample(&key, [3])).contains("two axes or more"));
}

#[test]
fn fresh_values_depend_on_the_seed_and_the_path_alone() {
    let weight = |weights: &Weights| values(&Linear::new(3, 2, weights).unwrap().weight().to_tensor());
    let first = weight(&Weights::random(1).at("a").at("b"));
    assert_eq!(first, weight(&Weights::random(0).with_fresh("a", 1).at("a.b")));
    assert_ne!(first, weight(&Weights::random(2).at("a.b")));
    assert_ne!(first, weight(&Weights::random(1).at("a.c")));
}

#[test]
fn a_fresh_head_replaces_only_its_own_tensors() {
    let stored =
        ["head.weight", "header.weight"].map(|name| (name.to_string(), Tensor::ones([2, 2], DType::F32)));
    let weights = Weights::new(stored).with_fresh("head", 0).with_dtype(DType::BF16);
    assert_eq!(Linear::new(2, 5, &weights.at("head")).unwrap().weight().to_tensor().dtype(), DType::BF16);
    assert_eq!(
        values(&Linear::without_bias(2, 2, &weights.at("header")).unwrap().weight().to_tensor()),
        [1.0; 4]
    );
    assert!(
        Linear::new(2, 2, &weights.at("header")).unwrap_err().message().contains("`header.bias` is missing")
    );
    assert!(weights.at("head").get("extra", [1]).unwrap_err().message().contains("no initialiser"));
}

#[test]
fn a_rule_overrides_the_initialisers_of_layers() {
    let rule = |path: &str, _: &[usize]| path.ends_with("linear1.weight").then_some(Init::Constant(7.0));
    let model =
        Transformer::new(1, 0, &TransformerOptions::new(2, 1, 1), &Weights::random(0).with_init(rule));
    let tensors = by_name(&model.unwrap());
    assert_eq!(values(&tensors["encoder.layers.0.linear1.weight"]), [7.0; 2]);
    assert_ne!(values(&tensors["encoder.layers.0.linear2.weight"]), [7.0; 2]);
}
