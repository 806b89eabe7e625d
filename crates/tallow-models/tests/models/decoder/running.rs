//! Feeding tokens through a cache gives what one pass over all of them does.

use tallow_core::{DType, Tensor};
use tallow_models::{DecoderCache, DecoderRunner};

use super::{SEEDED, ids, logits, values};
use crate::assert_close;

#[track_caller]
fn assert_continues(runner: &DecoderRunner, cache: &DecoderCache, last: &[f32], tolerance: f32) {
    assert_close(last, &values(&logits(runner.decoder(), cache.tokens()).get(0, -1)), tolerance);
}

#[test]
fn cached_equals_uncached() {
    for (name, case) in SEEDED.iter() {
        println!("{name}");
        let runner = DecoderRunner::new(case.load());
        let mut caches = vec![runner.new_cache(DType::F32)];
        for part in [0..2, 2..3, 3..9, 9..10, 10..14, 14..15] {
            let last;
            (caches, last) = runner.feed(caches, &[&ids()[part]]).unwrap();
            assert_continues(&runner, &caches[0], &values(&last), 2e-5);
        }
        let (cache, rest) = runner.feed_all(caches.remove(0), &ids()[15..]).unwrap();
        assert_close(&values(&rest), &values(&logits(runner.decoder(), &ids()).narrow(0, 15, 5)), 2e-5);
        assert_eq!(cache.tokens(), ids());
    }
}

#[test]
fn batched_equals_alone() {
    for name in ["llama", "mistral", "gemma2", "phi3_longrope", "gpt2"] {
        let (runner, ids) = (DecoderRunner::new(SEEDED[name].load()), ids());
        let mut caches = vec![runner.new_cache(DType::F32); 3];
        for parts in [[0..4, 3..4, 5..16], [1..2, 2..3, 3..4], [9..10, 0..7, 2..4], [4..5, 4..5, 8..9]] {
            let last;
            (caches, last) = runner.feed(caches, &parts.map(|part| &ids[part])).unwrap();
            assert_eq!(last.shape().unwrap(), [3, 40]);
            for (cache, last) in caches.iter().zip(values(&last).chunks(40)) {
                assert_continues(&runner, cache, last, 2e-5);
            }
        }
    }
}

#[test]
fn a_cache_can_be_cut_and_shared() {
    for (name, dtype, tolerance) in [("phi3_longrope", DType::F32, 2e-5), ("gemma3", DType::F16, 2e-2)] {
        let runner = DecoderRunner::new(SEEDED[name].load());
        let (cache, _) = runner.feed_all(runner.new_cache(dtype), &ids()).unwrap();
        for length in [4, 0, 15, 99] {
            let (caches, last) = runner.feed(vec![cache.clone().truncated(length)], &[&[5, 6]]).unwrap();
            assert_eq!(caches[0].len(), length.min(20) + 2);
            assert_continues(&runner, &caches[0], &values(&last), tolerance);
        }
    }
}

#[test]
fn decoding_is_traced_once_and_ends_at_the_context() {
    for name in ["llama", "gemma2", "gpt2"] {
        let runner = DecoderRunner::new(SEEDED[name].load());
        let mut caches = vec![runner.new_cache(DType::F32)];
        for id in 0..48 {
            caches = runner.feed(caches, &[&[id % 40]]).unwrap().0;
        }
        assert_eq!(runner.trace_count(), 1, "{name}");
        let error = runner.feed(caches, &[&[0]]).unwrap_err();
        assert_eq!(error.message(), "49 tokens are more than the model's context of 48");
        assert_eq!(runner.decoder().forward(&Tensor::new([[0; 49]])).check(), Err(error));
    }
}

#[test]
fn what_cannot_be_fed_is_refused() {
    let [runner, other] = ["llama", "gemma3"].map(|name| DecoderRunner::new(SEEDED[name].load()));
    let cases: [(_, &[&[u32]], _); 5] = [
        (runner.new_cache(DType::F32), &[&[]], "no new tokens"),
        (runner.new_cache(DType::F32), &[&[40]], "the token 40 is past"),
        (runner.new_cache(DType::F32), &[&[1], &[2]], "1 caches for 2 sequences"),
        (runner.new_cache(DType::U8), &[&[1]], "stores floats"),
        (other.new_cache(DType::F32), &[&[1]], "another model"),
    ];
    for (cache, tokens, words) in cases {
        let error = runner.feed(vec![cache], tokens).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}
