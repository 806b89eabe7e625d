//! Token ids against llama.cpp's, for GGUF files, and against transformers'.

use tallow_core::Result;
use tallow_io::{Gguf, GgufValue};
use tallow_models::{ChatOptions, Message, Tokenizer};

use super::{assert_fails, expected};
use crate::{fixture, replaced, seeded};

/// The tokenizer of a GGUF fixture, with one value changed.
fn with_value(file: &str, key: &str, value: impl Into<GgufValue>) -> Result<Tokenizer> {
    let mut gguf = Gguf::open(fixture("generation").join(file))?;
    gguf.metadata.insert(key.into(), value.into());
    let folder = tempfile::tempdir()?;
    gguf.save(folder.path().join(file))?;
    Tokenizer::load(folder.path().join(file))
}

fn check(tokenizer: &Tokenizer, name: &str) {
    let texts: Vec<String> = expected("tokens.json", "texts");
    let actual: Vec<_> = texts.iter().map(|text| tokenizer.encode_prompt(text).unwrap()).collect();
    assert_eq!(actual, expected::<Vec<Vec<u32>>>("tokens.json", name), "{name}");
    // The last has special tokens.
    for text in &texts[..texts.len() - 1] {
        let decoded = tokenizer.decode(&tokenizer.encode(text, usize::MAX).unwrap().ids).unwrap();
        assert_eq!(decoded.trim_start(), text.trim_start(), "{name}");
    }
}

#[test]
fn byte_level_vocabularies_give_llama_cpps_ids() {
    for name in ["gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "tekken", "gpt-4o", "default"] {
        check(&with_value("bytes.gguf", "tokenizer.ggml.pre", name).unwrap(), name);
    }
}

#[test]
fn sentence_piece_vocabularies_give_their_references_ids() {
    check(&Tokenizer::load(fixture("generation/pieces.gguf")).unwrap(), "pieces");
    check(
        &with_value("pieces.gguf", "tokenizer.ggml.add_space_prefix", false).unwrap(),
        "pieces without space",
    );
    check(&Tokenizer::load(seeded("chat")).unwrap(), "chat");
    check(&Tokenizer::load(seeded("chat/tokenizer.json")).unwrap(), "chat");
}

#[test]
fn a_gguf_file_has_the_same_special_tokens_and_template() {
    let [gguf, files] =
        [fixture("generation/pieces.gguf"), seeded("chat")].map(|path| Tokenizer::load(path).unwrap());
    assert!(gguf.vocabulary().eq(files.vocabulary()));
    for tokenizer in [gguf, files] {
        let [end, think] = ["<|end|>", "<think>"].map(|token| tokenizer.id(token).unwrap());
        assert_eq!((tokenizer.vocab_size(), tokenizer.token(1).unwrap()), (384, "<s>".into()));
        assert_eq!((tokenizer.end_tokens(), tokenizer.special_id("bos_token")), (vec![2, end], Some(1)));
        assert_eq!(tokenizer.decode(&[1, think, end]).unwrap(), "<think>");
        assert_eq!(tokenizer.decode_with_special(&[1, think, end]).unwrap(), "<s><think><|end|>");

        let text = tokenizer.render_chat(&[Message::user("a")], &ChatOptions::new()).unwrap();
        assert_eq!(text, "<s><|user|>a<|end|><|assistant|>");
        let starts = |ids: Vec<u32>| ids.iter().filter(|&&id| id == 1).count();
        assert_eq!([&text, "a"].map(|text| starts(tokenizer.encode_prompt(text).unwrap())), [1, 1]);
        assert_eq!(starts(tokenizer.encode_plain("a").unwrap()), 0);
    }
}

#[test]
fn an_html_tag_that_looks_like_an_end_marker_is_text() {
    let mut gguf = Gguf::open(fixture("generation/pieces.gguf")).unwrap();
    let mut kinds = gguf.metadata["tokenizer.ggml.token_type"].to_i64s().unwrap();
    // As in Gemma, `</s>` is a user-defined token and another one ends a text.
    kinds[2] = 4;
    gguf.metadata.insert("tokenizer.ggml.token_type".into(), kinds.into());
    gguf.metadata.insert("tokenizer.ggml.eos_token_id".into(), 0u32.into());
    let folder = tempfile::tempdir().unwrap();
    gguf.save(folder.path().join("model.gguf")).unwrap();
    let tokenizer = Tokenizer::load(folder.path()).unwrap();
    assert_eq!(tokenizer.decode(&[2]).unwrap(), "</s>");
    assert!(!tokenizer.end_tokens().contains(&2));
}

#[test]
fn phi3s_markers_take_the_space_after_them() {
    let tokenizer = with_value("pieces.gguf", "general.architecture", "phi3").unwrap();
    assert_eq!(tokenizer.encode_plain("<|user|>\n a").unwrap(), tokenizer.encode_plain("<|user|>a").unwrap());
}

#[test]
fn a_long_word_is_merged_as_its_parts_are() {
    let tokenizer = Tokenizer::load(fixture("generation/pieces.gguf")).unwrap();
    let once = tokenizer.encode_plain("the lazy fox").unwrap();
    assert_eq!(tokenizer.encode_plain(&["the lazy fox"; 5000].join(" ")).unwrap(), once.repeat(5000));
}

#[test]
fn what_is_unknown_or_damaged_is_refused_by_name() {
    assert_fails(
        with_value("bytes.gguf", "tokenizer.ggml.pre", "viking"),
        "bytes.gguf: tokenizer.ggml.pre: \"viking\"",
    );
    assert_fails(with_value("bytes.gguf", "tokenizer.ggml.model", "rwkv"), "\"rwkv\" isn't supported");
    assert_fails(with_value("bytes.gguf", "tokenizer.ggml.merges", vec!["a é東"]), "merge 1 needs \"é東\"");
    assert_fails(
        with_value("bytes.gguf", "tokenizer.ggml.tokens", 7),
        "tokens: the value has the wrong type",
    );
    assert_fails(with_value("bytes.gguf", "tokenizer.ggml.token_type", vec![1]), "there are 1 types");
    assert_fails(with_value("pieces.gguf", "tokenizer.ggml.scores", vec![0f32]), "there are 1 scores");
    let with_id = |id: &str| {
        Tokenizer::load(replaced("chat", "tokenizer.json", "\"<0x00>\": 3", &format!("\"<0x00>\": {id}")))
    };
    assert_fails(with_id("4000000000"), "tokenizer.json: token 4000000000 is past the limit");
    assert_fails(with_id("4"), "two tokens have the id 4");
}
