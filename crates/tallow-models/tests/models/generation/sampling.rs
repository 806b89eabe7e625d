use serde::Deserialize;
use tallow_models::{GenerationOptions, Sampler};

use super::{CHAT, assert_fails, expected, up_to};

const DRAWS: usize = 2000;

#[derive(Debug, Deserialize)]
struct Case {
    temperature: f32,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    /// Up to 25 tokens and their probabilities.
    likeliest: Vec<(usize, f64)>,
}

#[test]
fn draws_follow_the_distribution_of_transformers_logits_processors() {
    let (logits, prompt): (Vec<f32>, Vec<u32>) =
        (expected("sampling.json", "logits"), expected("sampling.json", "prompt"));
    for case in expected::<Vec<Case>>("sampling.json", "cases") {
        let options = GenerationOptions::new()
            .temperature(case.temperature)
            .top_k(case.top_k.unwrap_or(0))
            .top_p(case.top_p.unwrap_or(1.0))
            .min_p(case.min_p.unwrap_or(0.0))
            .repetition_penalty(case.repetition_penalty.unwrap_or(1.0));
        let mut counts = vec![0; logits.len()];
        for seed in 0..DRAWS as u64 {
            let mut sampler = Sampler::new(&options.clone().seed(seed), &prompt).unwrap();
            counts[sampler.sample(&mut logits.clone()).unwrap() as usize] += 1;
        }
        let mut shares: Vec<(usize, f64)> =
            case.likeliest.iter().map(|&(token, p)| (counts[token], p)).collect();
        let rest = shares.iter().fold((DRAWS, 1.0), |rest, share| (rest.0 - share.0, rest.1 - share.1));
        shares.push((rest.0, rest.1.max(0.0)));
        for (count, p) in shares {
            let (mean, deviation) = (p * DRAWS as f64, (p * (1.0 - p) * DRAWS as f64).sqrt());
            assert!(
                (count as f64 - mean).abs() <= 4.0 * deviation + 0.5,
                "{count} draws, not {mean}: {case:?}"
            );
        }
    }
}

#[test]
fn extreme_settings_and_forbidden_tokens_leave_a_valid_choice() {
    let base = || GenerationOptions::new().temperature(1.0).seed(0);
    let mut logits = vec![f32::NEG_INFINITY; 1000];
    (logits[3], logits[700], logits[999]) = (f32::NAN, -2.0, -1.0);
    let draws = |options: GenerationOptions| {
        let mut sampler = Sampler::new(&options, &[5, 700, 5000]).unwrap();
        let mut tokens: Vec<_> = (0..100).map(|_| sampler.sample(&mut logits.clone()).unwrap()).collect();
        tokens.sort();
        tokens.dedup();
        tokens
    };
    for options in [base().temperature(1e-40), base().temperature(1e-10), base().min_p(1.0), base().top_k(1)]
    {
        assert_eq!(draws(options), [999]);
    }
    for options in [
        base().temperature(1e30),
        base().top_k(3),
        base().top_k(usize::MAX),
        base().repetition_penalty(1e-40),
    ] {
        assert_eq!(draws(options), [700, 999]);
    }
    assert_fails(Sampler::new(&base(), &[]).unwrap().sample(&mut [f32::NAN; 4]), "isn't numbers");
}

#[test]
fn settings_out_of_range_are_refused() {
    let new = GenerationOptions::new;
    let cases = [
        (new().temperature(-1.0), "the temperature is -1"),
        (new().temperature(f32::NAN), "the temperature is NaN"),
        (new().temperature(f32::INFINITY), "the temperature is inf"),
        (new().top_p(1.5), "top-p is 1.5, but must be from 0 to 1"),
        (new().min_p(f32::NAN), "min-p is NaN"),
        (new().repetition_penalty(0.0), "the repetition penalty is 0"),
        (new().stop(""), "a stop string is empty"),
    ];
    for (options, message) in cases {
        assert_fails(CHAT.generate("a", &options), message);
    }
}

#[test]
fn a_seed_repeats_the_text_and_a_batch_counts_on_from_it() {
    let warm = || up_to(12).temperature(2.0);
    let tokens = |options: GenerationOptions| CHAT.generate("a cat", &options).unwrap().tokens;
    let batch = CHAT.generate_batch(["a cat"; 2], &warm().seed(7)).unwrap();
    assert_eq!([&batch[0].tokens, &batch[1].tokens], [&tokens(warm().seed(7)), &tokens(warm().seed(8))]);
    assert_ne!(batch[0].tokens, batch[1].tokens);
    let first = tokens(warm());
    assert!((0..5).any(|_| tokens(warm()) != first));
}
