//! The front end on its own.

use tallow_core::{DType, Tensor};
use tallow_nn::{
    Activation, ConvSubsampling, SubsamplingCache, SubsamplingKind, SubsamplingOptions, Weights,
};

use super::{BANDS, SEEDED, assert_batched_equals_alone, features, values};
use crate::assert_close;

fn options(factor: usize) -> SubsamplingOptions {
    SubsamplingOptions::new(BANDS, 16, 6, factor)
}

fn fresh(options: SubsamplingOptions) -> ConvSubsampling {
    ConvSubsampling::new(&options, &Weights::random(0)).unwrap()
}

#[test]
fn each_kind_matches_the_reference_under_either_naming() {
    for (name, options) in [
        ("dw_striding", options(8)),
        ("striding", options(4).kind("striding".parse().unwrap()).activation(Activation::Silu)),
        ("causal", options(8).causal(true).activation(Activation::Silu)),
    ] {
        let layer = ConvSubsampling::new(&options, &Weights::new(SEEDED[name].weights())).unwrap();
        SEEDED[name].assert_has_names(&layer);
        SEEDED[name].assert_matches(|x| layer.forward(x), |x, mask| layer.forward_masked(x, mask));
    }
}

#[test]
fn clips_of_every_length_are_the_same_in_a_batch() {
    let lengths = Vec::from_iter(1..=18);
    for (factor, is_causal) in [(2, false), (16, false), (4, true)] {
        // The sigmoid of zeroed padding isn't zero.
        let layer = fresh(options(factor).causal(is_causal).activation(Activation::Sigmoid));
        let masked = |x: &Tensor, mask: &Tensor| layer.forward_masked(x, &mask.cast(DType::I32));
        let outputs = assert_batched_equals_alone(&lengths, |x| layer.forward(x), masked);
        for (output, &length) in outputs.iter().zip(&lengths) {
            let expected = if is_causal { (length / 2).div_ceil(2) + 1 } else { length.div_ceil(factor) };
            assert_eq!([output.dim(0), layer.output_length(length)], [expected.into(); 2]);
        }
    }
}

#[test]
fn causal_chunks_add_up_to_the_whole() {
    for kind in [SubsamplingKind::DwStriding, SubsamplingKind::Striding] {
        let layer = fresh(options(8).causal(true).kind(kind));
        for sizes in [&[8, 8, 8][..], &[1; 11], &[0, 3, 17, 0, 2, 7], &[1]] {
            let whole = features(2, sizes.iter().sum());
            let (mut parts, mut cache) = (Vec::new(), SubsamplingCache::default());
            for chunk in whole.split(sizes, 1) {
                let frames;
                (frames, cache) = layer.forward_chunk(&chunk, cache);
                parts.push(frames);
            }
            parts.push(layer.finish(cache));
            assert_close(&values(&Tensor::concat(&parts, 1)), &values(&layer.forward(&whole)), 1e-6);
        }
    }
}

#[test]
fn mistakes_are_errors() {
    for factor in [0, 1, 3, 6] {
        let error = ConvSubsampling::new(&options(factor), &Weights::random(0)).unwrap_err();
        assert!(error.message().contains(&format!("factor {factor} isn't")), "{error}");
    }
    assert!("vggnet".parse::<SubsamplingKind>().unwrap_err().message().contains("`vggnet`"));
    let (layer, causal, x) = (fresh(options(4)), fresh(options(4).causal(true)), features(2, 9));
    let (frames, mask) = layer.forward_masked(&x, &Tensor::ones([2, 8], DType::Bool));
    let (_, broken) = causal.forward_chunk(&x.t(), SubsamplingCache::default());
    for (result, cause) in [
        (layer.forward(&x.t()), "isn't [batch, time, 16]"),
        (frames, "the mask [2, 8] isn't"),
        (mask, "the mask [2, 8] isn't"),
        (layer.forward_chunk(&x, SubsamplingCache::default()).0, "only causal"),
        (causal.forward_chunk(&x, broken).0, "isn't [batch, time, 16]"),
        (causal.finish(SubsamplingCache::default()), "no chunk"),
    ] {
        let error = result.eval().unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
