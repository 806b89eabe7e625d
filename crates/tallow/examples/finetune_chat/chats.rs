//! Chats from a file of JSON lines, as tokens with the answers labelled.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tallow::models::{ChatOptions, Message, Tokenizer};
use tallow::{Error, Result};

use crate::invalid;

/// The label that `cross_entropy` leaves out.
pub const IGNORED: i64 = -100;

#[derive(Default)]
pub struct Example {
    pub ids: Vec<u32>,
    /// The id of each token of an answer, and [`IGNORED`] for the others.
    pub labels: Vec<i64>,
}

impl Example {
    pub fn answer_tokens(&self) -> usize {
        self.labels.iter().skip(1).filter(|&&label| label != IGNORED).count()
    }

    fn push(&mut self, ids: Vec<u32>, is_answer: bool) {
        self.labels.extend(ids.iter().map(|&id| if is_answer { id.into() } else { IGNORED }));
        self.ids.extend(ids);
    }
}

/// The chats in the file at `path`, or else those of a lighthouse keeper who always signs off the same way.
pub fn read(path: Option<&Path>, tokenizer: &Tokenizer, max_tokens: usize) -> Result<Vec<Example>> {
    let Some(path) = path else { return parse(include_str!("chats.jsonl"), tokenizer, max_tokens) };
    let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
    let text = decode(&bytes).ok_or_else(|| invalid("this isn't Unicode text; save it as UTF-8"));
    text.and_then(|text| parse(&text, tokenizer, max_tokens)).map_err(|error| error.context(path.display()))
}

/// JSON begins with an ASCII character, so its first two bytes tell UTF-16 apart.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => return str::from_utf8(bytes).ok().map(String::from),
    };
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).map(Result::ok).collect()
}

fn parse(text: &str, tokenizer: &Tokenizer, max_tokens: usize) -> Result<Vec<Example>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut examples = Vec::new();
    for (number, line) in (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()) {
        let found = messages(line).and_then(|messages| labelled(&messages, tokenizer, max_tokens));
        for mut example in found.map_err(|error| error.context(format_args!("line {number}")))? {
            if example.ids.len() > max_tokens {
                eprintln!("warning: line {number} is cut to {max_tokens} tokens");
                example.ids.truncate(max_tokens);
                example.labels.truncate(max_tokens);
            }
            examples.extend((example.answer_tokens() > 0).then_some(example));
        }
    }
    if examples.is_empty() { Err(invalid("there are no answers to learn from")) } else { Ok(examples) }
}

/// A line holds a list of messages, alone or under `messages`.
fn messages(line: &str) -> Result<Vec<Message>> {
    let list =
        |mut chat: Value| serde_json::from_value(chat.get_mut("messages").map(Value::take).unwrap_or(chat));
    let messages: Vec<Message> = serde_json::from_str(line).and_then(list).map_err(|cause| {
        invalid(format!(r#"expected {{"messages": [{{"role": ..., "content": ...}}, ...]}}: {cause}"#))
    })?;
    let is_answered = messages.iter().skip(1).any(|message| message.role == "assistant");
    if is_answered { Ok(messages) } else { Err(invalid("the chat has no answer from the `assistant`")) }
}

/// One example for the chat, or one for each answer if the template writes earlier turns differently.
fn labelled(messages: &[Message], tokenizer: &Tokenizer, max_tokens: usize) -> Result<Vec<Example>> {
    let (mut examples, mut seen) = (Vec::<Example>::new(), String::new());
    for turn in (1..messages.len()).filter(|&turn| messages[turn].role == "assistant") {
        let prompt = tokenizer.render_chat(&messages[..turn], &ChatOptions::new())?;
        let answered =
            tokenizer.render_chat(&messages[..=turn], &ChatOptions::new().add_generation_prompt(false))?;
        let answer = answered.strip_prefix(&prompt);
        let answer =
            answer.ok_or_else(|| invalid("the chat template doesn't put the answer after its prompt"))?;
        let (mut example, question) = match prompt.strip_prefix(&seen) {
            Some(question) => (examples.pop().unwrap_or_default(), question),
            None => (Example::default(), prompt.as_str()),
        };
        example.push(tokenizer.encode_plain(question)?, false);
        example.push(tokenizer.encode_plain(answer)?, true);
        let is_full = example.ids.len() > max_tokens;
        examples.push(example);
        if is_full {
            break;
        }
        seen = answered;
    }
    Ok(examples)
}
