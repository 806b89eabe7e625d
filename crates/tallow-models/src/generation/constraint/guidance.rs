//! Constraints by `llguidance`, which works out at each step the tokens that keep a match possible.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{ParserFactory, regex_to_lark};
use serde_json::Value;
use tallow_core::{Error, Result};

use super::Constraint;
use super::schema::narrowed;
use crate::errors::invalid;
use crate::{Tokenizer, stage};

/// No text that is worth constraining has a longer token, and the library's trie has a limit.
const MAX_TOKEN_BYTES: usize = 255;

pub(super) type Grammar = TopLevelGrammar;

pub(super) fn regex(pattern: &str) -> Result<Grammar> {
    // Checked here for a message that points into the pattern, and not into the grammar that is made of it.
    let parsed = regex_syntax::parse(pattern).map_err(|cause| invalid(cause.to_string()))?;
    if parsed.properties().look_set().contains_word() {
        return Err(invalid("word boundaries aren't supported"));
    }
    // A model would take up the offer of any script's digits, so `\d`, `\w` and `\s` are ASCII.
    let pattern = regex_to_lark(if pattern.is_empty() { "()" } else { pattern }, "dws");
    checked(Grammar::from_lark(format!("start: /{pattern}/")))
}

pub(super) fn json_schema(schema: &str) -> Result<Grammar> {
    let schema = match serde_json::from_str(schema).map_err(failed)? {
        Value::Object(keywords) => keywords,
        Value::Bool(true) => Default::default(),
        _ => return Err(invalid("it must be an object, such as {\"type\": \"string\"}")),
    };
    checked(Grammar::from_json_schema(narrowed(schema)))
}

/// Finds a grammar's mistakes before there is a model, by starting it on a vocabulary of bytes.
fn checked(grammar: Grammar) -> Result<Grammar> {
    let factory = factory(&ApproximateTokEnv::single_byte_env(), &[])?;
    Matcher::new(&factory, &grammar)?.0.compute_mask_or_eos().map_err(failed)?;
    Ok(grammar)
}

fn factory(vocabulary: &TokEnv, slices: &[String]) -> Result<ParserFactory> {
    let mut factory = ParserFactory::new(vocabulary, Default::default(), slices).map_err(failed)?;
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

/// Fits constraints to one model's vocabulary, which it indexes on first use.
#[derive(Default)]
pub(crate) struct ConstraintCompiler(OnceLock<Result<ParserFactory>>);

impl ConstraintCompiler {
    pub fn compile(
        &self,
        constraint: &Constraint,
        tokenizer: &Tokenizer,
        vocab_size: usize,
    ) -> Result<Matcher> {
        let _span = stage!("compile constraint");
        let factory = self.0.get_or_init(|| index(tokenizer, vocab_size)).as_ref().map_err(Error::clone)?;
        Matcher::new(factory, &constraint.0)
    }
}

fn index(tokenizer: &Tokenizer, vocab_size: usize) -> Result<ParserFactory> {
    // The library needs an end token. One past the vocabulary serves a model that has none.
    let mut ends: Vec<u32> =
        tokenizer.end_tokens().into_iter().filter(|&id| (id as usize) < vocab_size).collect();
    ends.push(vocab_size as u32);
    // A token without bytes is never allowed as text.
    let bytes = |id| {
        let bytes = if ends.contains(&id) { Vec::new() } else { tokenizer.token_bytes(id) };
        let is_text = bytes.len() <= MAX_TOKEN_BYTES && !bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER);
        if is_text { bytes } else { Vec::new() }
    };
    let tokens: Vec<_> = (0..=vocab_size as u32).map(bytes).collect();
    let trie = TokTrie::from(&TokRxInfo::new(tokens.len() as u32, ends[0]), &tokens).with_eos_tokens(&ends);
    let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    factory(&vocabulary, &llguidance::earley::SlicedBiasComputer::general_slices())
}

/// How far one text has come through a constraint.
#[derive(Clone)]
pub(crate) struct Matcher(llguidance::Matcher);

impl Matcher {
    fn new(factory: &ParserFactory, grammar: &Grammar) -> Result<Self> {
        let parser = factory.create_parser(grammar.clone()).map_err(failed)?;
        Ok(Self(llguidance::Matcher::new(Ok(parser))))
    }

    /// Sets the logit of each token that can't come next to minus infinity.
    pub fn forbid(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.0.compute_mask_or_eos().map_err(|cause| failed(cause).context("constraint"))?;
        if allowed.first_bit_set().is_none_or(|token| token >= logits.len()) {
            return Err(invalid("constraint: none of the model's tokens can continue the text"));
        }
        for (logits, &bits) in logits.chunks_mut(32).zip(allowed.as_slice()) {
            match bits {
                0 => logits.fill(f32::NEG_INFINITY),
                u32::MAX => {}
                _ => (0..logits.len())
                    .filter(|bit| bits >> bit & 1 == 0)
                    .for_each(|bit| logits[bit] = f32::NEG_INFINITY),
            }
        }
        Ok(())
    }

    /// Takes the next token, and says whether any more can follow.
    pub fn advance(&mut self, token: u32) -> Result<bool> {
        self.0.consume_token(token).map_err(|cause| failed(cause).context("constraint"))?;
        Ok(!self.0.is_stopped())
    }

    /// Whether the text so far is a whole match.
    pub fn matches(&mut self) -> bool {
        self.0.is_accepting().unwrap_or(false)
    }
}

/// The library's first line has the cause, and the rest its own state.
fn failed(cause: impl Display) -> Error {
    match cause.to_string().lines().next().unwrap_or_default() {
        "NoExtensionBias" => invalid("no text that can be written matches it"),
        cause => invalid(cause),
    }
}
