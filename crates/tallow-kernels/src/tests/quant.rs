//! The block formats against the gguf package and llama.cpp. `scripts/fixtures/quantized_blocks.py` has the inputs' twins.

use super::{Random, on_each_isa};
use crate::quant::{QType, can_encode, decode, encode};

/// Each type, with the fields of its line that follow its name.
fn references() -> impl Iterator<Item = (QType, Vec<&'static str>)> {
    include_str!("quant.txt").lines().map(|line| {
        let mut fields = line.split(' ');
        (QType::from_name(&fields.next().unwrap().to_lowercase()).unwrap(), fields.collect())
    })
}

fn digest(words: impl Iterator<Item = u32>) -> String {
    let mix = |state: u64, word| (state ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", words.fold(0xcbf2_9ce4_8422_2325, mix))
}

fn weights() -> Vec<f32> {
    let mut random = Random(1);
    let weight = |_| {
        let [a, b, c, d] = [(); 4].map(|()| random.below(256) as f32 - 128.0);
        (a + b + c) * if d == 0.0 { 4.0 } else { 1.0 } / 4096.0
    };
    let mut values: Vec<f32> = (0..256 * 501).map(weight).collect();
    values[..256].fill(0.0);
    values
}

fn encoded(kind: QType, values: &[f32]) -> Vec<u8> {
    let mut blocks = vec![0xaa; values.len() / kind.block_len() * kind.block_bytes()];
    encode(kind, values, &mut blocks);
    blocks
}

fn decoded(kind: QType, blocks: &[u8]) -> Vec<f32> {
    let mut values = vec![7.0; blocks.len() / kind.block_bytes() * kind.block_len()];
    decode(kind, blocks, &mut values);
    values
}

fn error_of(kind: QType, values: &[f32]) -> f64 {
    let back = decoded(kind, &encoded(kind, values));
    let squares: f64 = values.iter().zip(back).map(|(value, back)| f64::from(value - back).powi(2)).sum();
    (squares / values.len() as f64).sqrt()
}

#[test]
fn the_types_are_those_that_gguf_decodes() {
    assert_eq!(references().map(|(kind, _)| kind).collect::<Vec<_>>(), QType::ALL);
    for (kind, fields) in references() {
        assert_eq!(QType::from_ggml_id(fields[0].parse().unwrap()), Some(kind));
        assert_eq!([kind.block_len().to_string(), kind.block_bytes().to_string()], fields[1..3]);
        assert_eq!(can_encode(kind), fields[4..] != ["-", "-"], "{kind}");
    }
}

#[test]
fn random_blocks_decode_to_the_bits_that_gguf_gives() {
    on_each_isa(|| {
        for (kind, fields) in references() {
            let mut random = Random(1);
            let blocks: Vec<u8> = (0..1024 * kind.block_bytes()).map(|_| random.below(256) as u8).collect();
            let bits = |value: f32| if value.is_nan() { 1 } else { value.to_bits() };
            assert_eq!(digest(decoded(kind, &blocks).into_iter().map(bits)), fields[3], "{kind}");
        }
    });
}

#[test]
fn rounded_types_encode_to_the_bytes_that_gguf_gives() {
    let values = weights();
    on_each_isa(|| {
        for (kind, fields) in references().filter(|(_, fields)| fields[4] != "-") {
            assert_eq!(digest(encoded(kind, &values).into_iter().map(u32::from)), fields[4], "{kind}");
        }
    });
}

#[test]
fn searched_types_err_no_more_than_llama_cpp_and_alike_on_every_instruction_set() {
    let values = weights();
    for (kind, fields) in references().filter(|(_, fields)| fields[5] != "-") {
        let (ours, theirs) = (error_of(kind, &values), fields[5].parse::<f64>().unwrap());
        assert!(ours <= theirs, "{kind}: {ours} against {theirs}");
        let blocks = encoded(kind, &values);
        on_each_isa(|| assert!(encoded(kind, &values) == blocks, "{kind}"));
    }
}

#[test]
fn odd_blocks_survive_encoding() {
    let noise = Random(2).floats(256);
    let cases: [(&str, &dyn Fn(usize) -> f32); 8] = [
        ("zeros", &|_| 0.0),
        ("a positive constant", &|_| 0.75),
        ("a negative constant", &|_| -3.0),
        ("one spike", &|place| if place == 77 { -5.0 } else { 0.0 }),
        ("a group of zeros", &|place| if place < 32 { 0.0 } else { noise[place] }),
        ("all positive", &|place| 4.0 + noise[place]),
        ("large", &|place| 1e4 * noise[place]),
        ("small", &|place| 2e-3 * noise[place]),
    ];
    for &kind in QType::ALL.iter().filter(|&&kind| can_encode(kind)) {
        let bits = kind.name().chars().find_map(|letter| letter.to_digit(10)).unwrap() as i32;
        for (case, value) in cases {
            let values: Vec<f32> = (0..256).map(value).collect();
            let peak = values.iter().fold(0.0, |peak, value| value.abs().max(peak));
            let error = error_of(kind, &values);
            assert!(error <= f64::from(peak) / 2f64.powi(bits), "{kind}, {case}: {error}");
        }
        for bad in [f32::NAN, f32::INFINITY, f32::MAX, 1e-44] {
            let values = [&[bad; 7], &noise[7..], &noise].concat();
            assert!(encoded(kind, &values).ends_with(&encoded(kind, &noise)), "{kind} after {bad}");
        }
    }
}
