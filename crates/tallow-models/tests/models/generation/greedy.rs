//! Greedy tokens and texts against transformers.

use serde::Deserialize;
use tallow_core::DType;
use tallow_models::{Finish, GenerationOptions, LanguageModel, Message, Request};

use super::{CHAT, assert_fails, expected, up_to};
use crate::{edited, replaced};

#[derive(Deserialize)]
#[serde(untagged)]
enum Prompt {
    Text(String),
    Chat(Vec<Message>),
}

#[derive(Deserialize)]
struct Case {
    prompt: Prompt,
    prompt_tokens: usize,
    max_tokens: usize,
    repetition_penalty: Option<f32>,
    tokens: Vec<u32>,
    text: String,
}

impl Case {
    fn request(&self) -> Request<'_> {
        match &self.prompt {
            Prompt::Text(text) => text.into(),
            Prompt::Chat(messages) => messages.into(),
        }
    }
}

fn check(model: &LanguageModel, name: &str) {
    for case in expected::<Vec<Case>>("greedy.json", name) {
        let options = up_to(case.max_tokens).repetition_penalty(case.repetition_penalty.unwrap_or(1.0));
        let actual = model.generate(case.request(), &options).unwrap();
        let has_ended = model.tokenizer().end_tokens().contains(case.tokens.last().unwrap());
        assert_eq!(actual.finish, if has_ended { Finish::End } else { Finish::MaxTokens });
        assert_eq!((actual.prompt_tokens, actual.tokens), (case.prompt_tokens, case.tokens));
        assert_eq!(actual.text, case.text.trim_end_matches('\u{fffd}'));
    }
}

#[test]
fn a_seeded_model_gives_transformers_tokens() {
    check(&CHAT, "chat");
}

#[test]
fn a_half_precision_cache_gives_the_same_start() {
    let half = CHAT.clone().with_cache_dtype(DType::F16).unwrap();
    // Further on there is a near tie, which rounding decides the other way.
    for case in &expected::<Vec<Case>>("greedy.json", "chat")[..4] {
        assert_eq!(half.generate(case.request(), &up_to(12)).unwrap().tokens, case.tokens[..12]);
    }
    assert_fails(CHAT.clone().with_cache_dtype(DType::I32), "f32 or f16");
}

#[test]
fn a_batch_gives_each_prompt_its_own_tokens() {
    let mut cases = expected::<Vec<Case>>("greedy.json", "chat");
    cases.retain(|case| case.repetition_penalty.is_none());
    // More than run at one time.
    let cases: Vec<_> = cases.iter().cycle().take(18).collect();
    let batch = CHAT.generate_batch(cases.iter().map(|case| case.request()), &up_to(6)).unwrap();
    assert_eq!(batch.len(), cases.len());
    for (actual, case) in batch.iter().zip(cases) {
        assert_eq!(actual.tokens, case.tokens[..case.tokens.len().min(6)]);
    }
    assert_eq!(CHAT.generate_batch([""; 0], &up_to(6)).unwrap(), []);
    assert_fails(CHAT.generate_batch(["a", ""], &up_to(6)), "prompt 1: the prompt is empty");
}

#[test]
fn the_end_tokens_come_from_either_configuration() {
    let tokens = CHAT.generate("a cat naps", &up_to(3)).unwrap().tokens;
    let ends = format!(r#"{{"eos_token_id": [-1, {}]}}"#, tokens[2]);
    let model = LanguageModel::load(edited("chat", "generation_config.json", |_| Some(ends.into()))).unwrap();
    let ended = model.generate("a cat naps", &GenerationOptions::new()).unwrap();
    assert_eq!((ended.finish, &ended.tokens), (Finish::End, &tokens));
    assert_eq!(ended.text, CHAT.generate("a cat naps", &up_to(2)).unwrap().text);

    assert_eq!(CHAT.tokenizer().end_tokens(), [2, CHAT.tokenizer().id("<|end|>").unwrap()]);
    let older = LanguageModel::load(edited("chat", "generation_config.json", |_| None)).unwrap();
    assert_eq!(older.tokenizer().end_tokens(), [2]);
    let damaged =
        replaced("chat", "generation_config.json", r#""eos_token_id": ["#, r#""eos_token_id": ["a", "#);
    assert_fails(LanguageModel::load(damaged), "generation_config.json: an eos_token_id that is");
}

#[test]
fn a_prompt_must_have_tokens_and_fit_the_context() {
    let options = GenerationOptions::new();
    assert_fails(CHAT.generate("", &options), "the prompt is empty");
    assert_fails(CHAT.chat(&[], &options), "no messages");
    assert_fails(CHAT.generate(&[5; 641], &options), "641 tokens, more than the model's context of 640");
    assert_fails(CHAT.generate(&"a cat ".repeat(1 << 18), &options), "the model's context of 640");
    assert_fails(CHAT.generate(&[5, 9999], &options), "token 9999");

    let full = CHAT.generate(&[300; 638], &options).unwrap();
    assert_eq!((full.finish, full.tokens.len()), (Finish::ContextFull, 3));
    let nothing = CHAT.generate("a", &up_to(0)).unwrap();
    assert_eq!((nothing.finish, nothing.text.as_str()), (Finish::MaxTokens, ""));
}

mod reference {
    use tallow_models::DecoderOptions;

    use super::*;

    #[test]
    #[ignore = "downloads 270 MB"]
    fn smollm2_gives_transformers_tokens() {
        let options = DecoderOptions::new().dtype(DType::F32);
        check(&LanguageModel::load_with(LanguageModel::DEFAULT_MODEL, &options).unwrap(), "smollm2");
    }

    #[test]
    #[ignore = "downloads 550 MB"]
    fn gpt2_gives_transformers_tokens() {
        let model = LanguageModel::load("openai-community/gpt2").unwrap();
        check(&model, "gpt2");
        assert_fails(model.chat(&[Message::user("Hello")], &up_to(1)), "no chat template");
    }
}
