//! Every architecture through a GGUF file and back.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tallow_core::{DType, Result, Tensor};
use tallow_io::{Gguf, GgufValue};
use tallow_models::{Decoder, DecoderOptions, Quantization, quantize};
use tempfile::TempDir;

use super::{SEEDED, Seeded, ids, logits, values};

/// Adds a tokenizer of 40 tokens to a seeded model's folder, and writes a GGUF file there.
fn write_gguf(folder: &Path, quantization: Quantization) -> Result<PathBuf> {
    let tokens =
        ('a'..='z').chain('0'..='9').chain(['Ġ', 'Ċ']).map(String::from).chain(["ab".into(), "</s>".into()]);
    let vocabulary: Value = tokens.zip(0..).collect();
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    let model = json!({ "type": "BPE", "vocab": vocabulary, "merges": ["a b"] });
    let tokenizer = json!({ "model": model, "pre_tokenizer": bytes, "decoder": bytes, "added_tokens": [] });
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string())?;
    fs::write(folder.join("tokenizer_config.json"), r#"{"eos_token": "</s>"}"#)?;
    let path = folder.join("written.gguf");
    quantize(folder, &path, quantization, |_, _| ()).map(|()| path)
}

/// The seeded values are exact in `f16`.
fn as_gguf(case: &Seeded) -> (TempDir, PathBuf) {
    let folder = case.save();
    let path = write_gguf(folder.path(), Quantization::F16).unwrap();
    (folder, path)
}

#[test]
fn each_architecture_gives_transformers_logits_from_a_gguf_file() {
    for (_, case) in SEEDED.iter().filter(|(name, _)| *name != "gpt2_scaled") {
        let (_folder, path) = as_gguf(case);
        case.assert_matches(&Decoder::load(path).unwrap());
    }
}

#[test]
fn a_file_has_llama_cpps_forms() {
    let stored = |name: &str, tensor: &str| {
        let (_folder, path) = as_gguf(&SEEDED[name]);
        let file = Gguf::open(path).unwrap();
        file.tensors.get(tensor).map(|weight| values(&weight.to_tensor().cast(DType::F32)))
    };
    let original = |name: &str, tensor: &str| SEEDED[name].weights().remove(tensor).unwrap();
    let rows = Tensor::new([0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]);
    let keys = original("llama", "model.layers.1.self_attn.k_proj.weight").take(&rows, 0);
    let cases = [
        ("llama", "blk.1.attn_k.weight", Some(keys)),
        ("gemma3", "output_norm.weight", Some(original("gemma3", "model.norm.weight") + 1)),
        ("gpt2", "blk.0.ffn_up.weight", Some(original("gpt2", "transformer.h.0.mlp.c_fc.weight").t())),
        ("llama_biases", "output.weight", None),
    ];
    for (name, tensor, expected) in cases {
        assert_eq!(stored(name, tensor), expected.as_ref().map(values), "{name}");
    }
}

#[test]
fn an_adapter_fits_a_llama_file_whose_rows_are_reordered() {
    let adapter = SEEDED["llama"].adapter.as_ref().unwrap();
    let ((folder, path), adapter_folder) = (as_gguf(&SEEDED["llama"]), adapter.save());
    let options = DecoderOptions::new().adapter(adapter_folder.path());
    adapter.assert_matches(&Decoder::load_with(path, &options).unwrap());

    let quantized = write_gguf(folder.path(), Quantization::Q8_0).unwrap();
    let last = logits(&Decoder::load_with(quantized, &options).unwrap(), &ids()).get(0, -1);
    crate::assert_close(&values(&last), &adapter.logits[2], 0.1);
}

#[test]
fn what_llama_cpp_would_run_wrongly_is_not_written() {
    let case = &SEEDED["llama"];
    let with_head = |value: f32| {
        let mut weights = case.weights();
        weights
            .entry("lm_head.weight".into())
            .and_modify(|head| *head = head.slice_assign([3.into(), 4.into()], value));
        case.save_with(&weights)
    };
    let cases = [
        (
            SEEDED["gpt2_scaled"].save(),
            Quantization::Q8_0,
            "no place for this model's settings: its activation",
        ),
        (with_head(f32::NAN), Quantization::Q8_0, "values that are NaN"),
        (with_head(1e9), Quantization::F16, "too large for f16"),
    ];
    for (folder, quantization, words) in cases {
        let error = write_gguf(folder.path(), quantization).unwrap_err();
        assert!(error.message().contains(words), "{words:?} isn't in: {error}");
        assert!(!folder.path().join("written.gguf").exists());
    }
}

#[test]
fn a_wrong_key_is_named() {
    let (_folder, path) = as_gguf(&SEEDED["llama3"]);
    let original = Gguf::open(&path).unwrap();
    let cases: [(_, GgufValue, _); 9] = [
        ("general.architecture", "mamba".into(), "written.gguf: the architecture \"mamba\" isn't one of"),
        ("general.architecture", "qwen2".into(), "`embedding_length` is missing"),
        ("llama.expert_count", 8u32.into(), "mixtures of experts"),
        ("llama.block_count", u64::MAX.into(), "`block_count` must be 1 to"),
        ("llama.block_count", 1u32.into(), "no place for the tensor \"blk.1."),
        ("llama.attention.head_count", (-4).into(), "`attention.head_count`: invalid value"),
        ("llama.feed_forward_length", 65u32.into(), "but the model needs [65, 32]"),
        ("llama.rope.dimension_count", 4u32.into(), "must be the width of a head"),
        ("llama.rope.freq_base", (-1.0f32).into(), "`rope.freq_base` must be positive"),
    ];
    for (key, value, words) in cases {
        let mut file = original.clone();
        file.metadata.insert(key.into(), value);
        file.save(&path).unwrap();
        let error = Decoder::load(&path).unwrap_err();
        assert!(error.message().contains(words), "{words:?} isn't in: {error}");
    }
}
