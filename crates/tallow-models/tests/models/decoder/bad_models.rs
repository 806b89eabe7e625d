//! A configuration that is wrong, or doesn't fit its weights, gets a message and never a wrong answer.

use serde_json::{Value, json};
use tallow_core::DType;
use tallow_models::{Decoder, DecoderOptions};

use super::SEEDED;

#[test]
fn a_wrong_setting_is_named() {
    let scaling = |scaling: Value| json!({ "rope_scaling": scaling });
    let cases = [
        (
            "llama",
            json!({ "model_type": "bert" }),
            "config.json: model type `bert` isn't one of the decoders",
        ),
        ("llama", json!({ "architectures": ["LlamaForTokenClassification"] }), "doesn't predict tokens"),
        ("llama", json!({ "quantization_config": {} }), "`quantization_config` aren't supported"),
        ("llama", json!({ "hidden_size": null }), "config.json: `hidden_size` is missing"),
        ("llama", json!({ "hidden_size": "32" }), "`hidden_size`: invalid type"),
        ("llama", json!({ "hidden_act": "mish" }), "the activation `mish`"),
        ("llama", json!({ "num_attention_heads": 0 }), "`num_attention_heads` must be 1 to"),
        ("llama", json!({ "num_attention_heads": 6 }), "32 doesn't split into 6 heads"),
        ("llama", json!({ "num_key_value_heads": 3 }), "4 heads don't share 3"),
        ("llama", json!({ "num_key_value_heads": 4 }), "k_proj.weight` has shape [16, 32]"),
        ("llama", json!({ "num_hidden_layers": 9_999_999_999u64 }), "must be 1 to 16384"),
        ("llama", json!({ "num_hidden_layers": 3 }), "`model.layers.2.input_layernorm.weight` is missing"),
        ("llama", json!({ "num_hidden_layers": 1 }), "no place for the tensor `model.layers.1."),
        ("llama", json!({ "head_dim": 7 }), "can't be turned in pairs"),
        ("llama", json!({ "rms_norm_eps": -1 }), "epsilon can't be -1"),
        ("llama", json!({ "rope_theta": 0 }), "`rope_theta` must be positive"),
        ("llama", scaling(json!({ "type": "spiral" })), "the RoPE scaling `spiral` isn't supported"),
        ("llama", scaling(json!({ "type": "linear" })), "`factor` is missing"),
        ("llama_biases", json!({ "mlp_bias": false }), "no place for the tensor `model.layers.0.mlp."),
        ("llama_biases", json!({ "tie_word_embeddings": false }), "`lm_head.weight` is missing"),
        ("phi3_longrope", json!({ "partial_rotary_factor": 1 }), "3 RoPE factors for 4 pairs"),
        ("phi3_longrope", json!({ "partial_rotary_factor": 1e30 }), "can't be turned in pairs"),
        ("mistral", json!({ "sliding_window": 0 }), "`sliding_window` must be 1 to"),
        ("gemma3", json!({ "layer_types": ["full_attention"] }), "1 layer types for 7 layers"),
        ("gemma3", json!({ "layer_types": ["linear_attention"] }), "unknown variant `linear_attention`"),
        ("gemma3", json!({ "use_bidirectional_attention": true }), "isn't a plain decoder"),
    ];
    for (name, changes, words) in cases {
        let mut case = SEEDED[name].clone();
        case.config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let error = Decoder::load(case.save().path()).unwrap_err();
        assert!(error.message().contains(words), "{words:?} isn't in: {error}");
    }
}

#[test]
fn integers_and_foreign_adapters_are_refused() {
    let case = &SEEDED["llama"];
    let mut weights = case.weights();
    weights.entry("lm_head.weight".into()).and_modify(|head| *head = head.cast(DType::I8));
    let foreign = SEEDED["gpt2"].adapter.as_ref().unwrap().save();
    let cases = [
        (case.save_with(&weights), DecoderOptions::new(), "`lm_head.weight` is i8, not a float"),
        (case.save(), DecoderOptions::new().dtype(DType::U8), "but not u8"),
        (case.save(), DecoderOptions::new().adapter(foreign.path()), "no place for the adapter's"),
    ];
    for (folder, options, words) in cases {
        let error = Decoder::load_with(folder.path(), &options).unwrap_err();
        assert!(error.message().contains(words), "{words:?} isn't in: {error}");
    }
}
