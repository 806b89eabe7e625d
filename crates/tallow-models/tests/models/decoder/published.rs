//! Models from the hub, against transformers in `f32`.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use tallow_core::{DType, s};
use tallow_models::{Decoder, DecoderRunner};

use super::{SMOLLM2, logits, values};
use crate::{assert_close, fixture};

#[derive(Deserialize)]
struct Published {
    ids: Vec<u32>,
    greedy: Vec<u32>,
    /// Every 499th, after each of the `ids`.
    logits: Vec<f32>,
}

fn checked_against_transformers(name: &str) -> DecoderRunner {
    let cases: BTreeMap<String, Published> =
        serde_json::from_slice(&fs::read(fixture("published_decoders.json")).unwrap()).unwrap();
    let (case, runner) = (&cases[name], DecoderRunner::new(Decoder::load(name).unwrap()));
    assert_close(&values(&logits(runner.decoder(), &case.ids).slice(s![.., ..;499])), &case.logits, 1e-3);

    let (mut caches, mut next) = (vec![runner.new_cache(DType::F32)], case.ids.clone());
    for &expected in &case.greedy {
        let last;
        (caches, last) = runner.feed(caches, &[&next]).unwrap();
        next = last.argmax(-1).cast(DType::U32).to_vec().unwrap();
        assert_eq!(next, [expected]);
    }
    runner
}

/// Its embeddings are tied, and its file has no `lm_head.weight`.
#[test]
fn smollm2_gives_transformers_answers_also_for_several_tokens_after_a_cache() {
    let runner = checked_against_transformers(SMOLLM2);
    let last_after = |parts: &[&[u32]]| {
        let start = (vec![runner.new_cache(DType::F32)], None);
        let feed =
            |(caches, _), part| runner.feed(caches, &[part]).map(|(caches, last)| (caches, Some(last)));
        parts.iter().copied().try_fold(start, feed).unwrap().1.unwrap()
    };
    let in_parts = last_after(&[&[504, 3575], &[282, 4649, 314]]);
    assert_close(&values(&in_parts), &values(&last_after(&[&[504, 3575, 282, 4649, 314]])), 1e-4);
    let (best, ids) = in_parts.topk(3, -1);
    assert_eq!(ids.to_vec::<i64>().unwrap(), [7042, 260, 3807]);
    assert_close(&values(&best), &[15.9655, 15.3967, 14.2348], 1e-3);
}

mod reference {
    #[test]
    #[ignore = "downloads 550 MB"]
    fn gpt2_gives_transformers_answers() {
        super::checked_against_transformers("openai-community/gpt2");
    }
}
