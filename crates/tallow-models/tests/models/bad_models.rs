//! A model that is damaged, or isn't one that Tallow runs, gets a message and never a wrong answer.

use tallow_models::{Embedder, Reranker, TextClassifier, TokenClassifier};

use crate::{assert_fails, edited, replaced, seeded};

#[test]
fn a_wrong_setting_is_named() {
    let cases = [
        ("config.json", "\"bert\"", "\"llama\"", "config.json: model type `llama`"),
        ("config.json", "gelu_new", "mish", "config.json: the activation `mish`"),
        ("config.json", "\"hidden_size\"", "\"width\"", "config.json: missing field `hidden_size`"),
        ("config.json", "heads\": 2", "heads\": 0", "doesn't split into 0 heads"),
        ("config.json", "layers\": 2", "layers\": 9999999999", "bert.encoder.layer.2.attention.self.query"),
        ("config.json", "size\": 24", "size\": 25", "layer.0.intermediate.dense.weight"),
        ("config.json", "decoder\": false", "decoder\": true", "is a decoder"),
        ("config.json", "\"use_cache\": true", "\"position_embedding_type\": \"rotary\"", "`rotary`"),
        ("config.json", "\"2\":", "\"7\":", "id2label"),
        ("vocab.txt", "[UNK]", "?", "vocab.txt: the special token [UNK] is missing"),
        ("modules.json", "models.Pooling", "models.LSTM", "modules.json: the module `LSTM`"),
        ("modules.json", "1_Pooling", "../sentence/1_Pooling", "leads out of the model's folder"),
        ("1_Pooling/config.json", "{", "{\"pooling_mode\": \"median\",", "unknown variant `median`"),
        ("sentence_bert_config.json", "30", "-1", "sentence_bert_config.json: invalid value"),
    ];
    for (name, from, to, message) in cases {
        assert_fails(Embedder::load(replaced("bert", name, from, to)), message);
    }
}

#[test]
fn a_damaged_tokenizer_is_an_error() {
    let embed =
        |from, to: &str| Embedder::load(replaced("xlm-roberta", "tokenizer.json", from, to))?.embed(&["a"]);
    assert_fails(embed(r#"{"id":"<s>","type_id""#, r#"{"id":"<x>","type_id""#), "special token <x>");
    for (table, cause) in [("null", "precompiled_charsmap is damaged"), (r#""AAAAAA==""#, "json is damaged")]
    {
        let normalizers =
            format!(r#""normalizers":[{{"type":"Precompiled","precompiled_charsmap":{table}}}]"#);
        assert_fails(embed(r#""normalizers":[]"#, &normalizers), cause);
    }
}

#[test]
fn a_missing_or_cut_off_file_is_named() {
    for name in ["config.json", "tokenizer.json", "model.safetensors", "2_Dense/model.safetensors"] {
        assert_fails(Embedder::load(edited("sentence", name, |_| None)), name);
        assert_fails(Embedder::load(edited("sentence", name, |bytes| Some(bytes[..200].to_vec()))), name);
    }
}

#[test]
fn weights_that_give_nan_are_an_error() {
    let source = edited("distilbert", "model.safetensors", |mut bytes| {
        let header = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        bytes[header..].fill(0xff);
        Some(bytes)
    });
    assert_fails(Embedder::load(source).unwrap().embed(&["a cat"]), "weights are damaged");
}

#[test]
fn a_model_for_another_task_is_refused() {
    assert_fails(TextClassifier::load(seeded("roberta")), "is a RobertaForTokenClassification");
    assert_fails(TokenClassifier::load(seeded("bert")), "needs a TokenClassification model");
    assert_fails(Reranker::load(seeded("sentence")), "needs a SequenceClassification model");
    assert_fails(Reranker::load(seeded("distilbert")), "3 outputs");
}
