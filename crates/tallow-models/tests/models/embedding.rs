//! How the embedder and the encoder behave, beyond their values.

use std::thread;

use tallow_io::ModelSource;
use tallow_models::{Embedder, Encoder, Prompt, Tokens, download};

use crate::{MINILM, assert_close, edited, replaced, seeded};

const TEXTS: [&str; 3] = ["a cat", "The quick brown fox jumps over the lazy dog", ""];

fn vectors(source: impl Into<ModelSource>, prompt: &Prompt) -> Vec<f32> {
    let embeddings = Embedder::load(source).unwrap().embed_with(&TEXTS, prompt).unwrap();
    embeddings.into_iter().flat_map(|embedding| embedding.vector).collect()
}

#[test]
fn a_text_embeds_the_same_alone_and_in_a_batch() {
    let (alone, batched) = (MINILM.embed(&TEXTS[..1]).unwrap(), MINILM.embed(&TEXTS).unwrap());
    assert_close(&alone[0].vector[..4], &[0.061734, 0.041460, 0.008763, 0.062512], 1e-5);
    assert_close(&batched[0].vector, &alone[0].vector, 1e-6);
    assert_eq!(batched.iter().map(|embedding| embedding.tokens).collect::<Vec<_>>(), [4, 11, 2]);
    assert!(MINILM.embed(&[""; 0]).unwrap().is_empty());
}

#[test]
fn a_long_text_is_cut_at_the_models_limit_not_the_tokenizer_files_and_says_so() {
    let texts = ["red ".repeat(150) + &"blue ".repeat(450), "red ".repeat(254), "red ".repeat(255)];
    let embeddings = MINILM.embed(&texts).unwrap();
    assert_close(&embeddings[0].vector[..4], &[-0.022858, -0.021140, -0.032295, -0.009054], 1e-5);
    let reports: Vec<_> =
        embeddings.iter().map(|embedding| (embedding.tokens, embedding.truncated)).collect();
    assert_eq!(reports, [(256, true), (256, false), (256, true)]);
}

#[test]
fn many_texts_keep_their_order_across_sub_batches() {
    let texts: Vec<_> = (0..300).map(|index| "cat a ".repeat(index % 29)).collect();
    for model in ["mpnet", "sentence"] {
        let embedder = Embedder::load(seeded(model)).unwrap();
        let alone: Vec<_> =
            texts[..29].iter().map(|text| embedder.embed(&[text]).unwrap().remove(0)).collect();
        let together = embedder.embed(&texts).unwrap();
        assert_eq!(together.len(), texts.len());
        for (embedding, expected) in together.iter().zip(alone.iter().cycle()) {
            assert_close(&embedding.vector, &expected.vector, 1e-5);
        }
    }
}

#[test]
fn one_model_serves_many_threads_from_its_first_call() {
    let embedder = Embedder::load(Embedder::DEFAULT_MODEL).unwrap();
    let expected = MINILM.embed(&TEXTS).unwrap();
    thread::scope(|scope| {
        for (text, expected) in TEXTS.iter().zip(&expected).cycle().take(8) {
            scope
                .spawn(|| assert_close(&embedder.embed(&[*text]).unwrap()[0].vector, &expected.vector, 1e-6));
        }
    });
}

#[test]
fn a_model_is_the_same_from_a_folder_from_memory_and_from_a_downloaded_copy() {
    for model in ["sentence", "bert", "roberta"] {
        let expected = vectors(seeded(model), &Prompt::Default);
        assert_close(&vectors(edited(model, "config.json", Some), &Prompt::Default), &expected, 1e-6);
        let copy = tempfile::tempdir().unwrap();
        download(seeded(model)).unwrap().copy_to(&copy).unwrap();
        assert_eq!(vectors(copy.path(), &Prompt::Default), expected);
    }
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let expected = vectors(seeded("bert"), &Prompt::Default);
    for name in ["config.json", "vocab.txt", "modules.json", "1_Pooling/config.json"] {
        let resave = |bytes| format!("\u{feff}{}", String::from_utf8(bytes).unwrap().replace('\n', "\r\n"));
        let source = edited("bert", name, |bytes| Some(resave(bytes).into()));
        assert_close(&vectors(source, &Prompt::Default), &expected, 1e-6);
    }
}

#[test]
fn prompts_are_found_by_name() {
    let with_passage =
        replaced("sentence", "config_sentence_transformers.json", "\"document\"", "\"passage\"");
    let embedder = Embedder::load(with_passage).unwrap();
    assert_eq!(embedder.prompt_text(&Prompt::Document).unwrap(), "dog: ");
    assert_eq!(embedder.prompt_text(&Prompt::Named("other".into())).unwrap(), "red ");
    let error = embedder.embed_with(&TEXTS, &Prompt::Named("qeury".into())).unwrap_err();
    assert!(error.message().contains(r#""qeury"; it has ["other", "passage", "query"]"#), "{error}");
    assert_eq!(MINILM.prompt_text(&Prompt::Query).unwrap(), "");
}

#[test]
fn limits_come_from_the_settings_but_never_exceed_the_position_table() {
    let settings = br#"{"max_seq_length": 9999, "query_length": 5}"#.to_vec();
    let embedder =
        Embedder::load(edited("sentence", "sentence_bert_config.json", |_| Some(settings))).unwrap();
    let tokens = |prompt| embedder.embed_with(&["cat ".repeat(99)], &prompt).unwrap()[0].tokens;
    assert_eq!((tokens(Prompt::Query), tokens(Prompt::Document)), (5, 66));
    let unlimited = replaced("roberta", "tokenizer_config.json", "64", "1000000000000000019884624838656");
    assert_eq!(Embedder::load(unlimited).unwrap().embed(&["cat ".repeat(99)]).unwrap()[0].tokens, 64);
}

#[test]
fn the_encoder_runs_on_raw_ids() {
    let embedder = Embedder::load(seeded("mpnet")).unwrap();
    let encoder = Encoder::load(seeded("mpnet")).unwrap();
    let sequences = TEXTS.map(|text| Tokens::from(embedder.tokenizer().encode(text, 64).unwrap().ids));
    let states = encoder.hidden_states(&sequences).unwrap();
    assert_eq!(states.len(), TEXTS.len());
    for (states, embedding) in states.iter().zip(embedder.embed(&TEXTS).unwrap()) {
        assert_eq!(states.shape().unwrap(), [embedding.tokens, 16]);
        assert_close(&states.mean(0).to_vec::<f32>().unwrap(), &embedding.vector, 1e-5);
    }
    for (ids, cause) in [(vec![], "0 tokens"), (vec![5; 65], "1 to 64"), (vec![5, 999], "id 999")] {
        let error = encoder.hidden_states(&[ids.into()]).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn one_shapeless_trace_serves_every_batch_size_and_length() {
    let minilm = Embedder::load(Embedder::DEFAULT_MODEL).unwrap();
    let model = tallow_core::compile(|batch| minilm.model().forward(&batch));
    let model = model.dynamic_axis("tokens", 0, "tokens").dynamic_axis("boundaries", 0, "boundaries");
    let long = "red ".repeat(100);
    for texts in [&["a cat"][..], &["", &long, "a dog"], &["one", "two words"], &[&long]] {
        let vectors =
            model.call(minilm.batch(texts, &Prompt::Default).unwrap()).unwrap().to_vec::<f32>().unwrap();
        let plain: Vec<_> =
            minilm.embed(texts).unwrap().into_iter().flat_map(|embedding| embedding.vector).collect();
        assert!(vectors.len() == plain.len() && vectors.iter().zip(plain).all(|(a, b)| (a - b).abs() < 1e-6));
    }
    assert_eq!(model.trace_count(), 1);
}

#[test]
fn an_encoder_that_has_run_follows_a_change_to_its_weights() {
    let mut encoder = Encoder::load(seeded("mpnet")).unwrap();
    let states = |encoder: &Encoder| {
        encoder.hidden_states(&[vec![5, 6, 7].into()]).unwrap()[0].to_vec::<f32>().unwrap()
    };
    let [plain, compiled] = [(); 2].map(|()| states(&encoder));
    assert_eq!(plain, compiled);
    tallow_core::Tree::for_each_tensor_mut(&mut encoder, &mut |weight| *weight = weight.zeros_like());
    assert_eq!(states(&encoder), vec![0.0; plain.len()]);
}
