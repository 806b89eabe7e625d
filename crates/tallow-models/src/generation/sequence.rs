//! One text being written.

use std::time::Instant;

use tallow_core::Result;

use super::constraint::Matcher;
use super::stops::Stops;
use super::{Finish, Generation, GenerationOptions, Sampler};
use crate::{TextStream, stage};

/// What the sequences of one call have in common.
pub(super) struct Rules<'a> {
    pub options: &'a GenerationOptions,
    pub context_length: usize,
    /// The special tokens that end a text, each with the reason to give.
    pub endings: Vec<(u32, Finish)>,
    pub matcher: Option<Matcher>,
}

pub(super) struct Sequence<'a> {
    rules: &'a Rules<'a>,
    /// Its place among the prompts.
    pub index: usize,
    /// The prompt and what followed.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    reused_tokens: usize,
    /// How many of the tokens the decoder has read.
    read: usize,
    sampler: Sampler,
    matcher: Option<Matcher>,
    stream: TextStream,
    stops: Stops<'a>,
    pub finish: Option<Finish>,
    started: Instant,
    first_token: Option<Instant>,
}

/// A prompt's tokens, and the decoder for the text after them.
pub(crate) struct Start {
    pub tokens: Vec<u32>,
    pub stream: TextStream,
}

impl<'a> Sequence<'a> {
    /// `reused_tokens` of the prompt are already in the cache.
    pub fn new(rules: &'a Rules<'a>, index: usize, start: Start, reused_tokens: usize) -> Result<Self> {
        let Start { tokens, stream } = start;
        Ok(Self {
            rules,
            index,
            prompt_tokens: tokens.len(),
            reused_tokens,
            read: reused_tokens,
            sampler: Sampler::new(rules.options, &tokens)?.for_index(index),
            tokens,
            matcher: rules.matcher.clone(),
            // A constraint sees every byte, so none may be dropped.
            stream: if rules.matcher.is_some() { stream.continuing() } else { stream },
            stops: Stops::new(&rules.options.stops),
            finish: (rules.options.max_tokens == Some(0)).then_some(Finish::MaxTokens),
            started: Instant::now(),
            first_token: None,
        })
    }

    /// The tokens that the decoder has yet to read.
    pub fn unread(&self) -> &[u32] {
        &self.tokens[self.read..]
    }

    /// Records that the decoder read `count` more tokens. If those were the last, picks the next from `logits`.
    pub fn advance(&mut self, count: usize, logits: &mut [f32]) -> Result<()> {
        self.read += count;
        if self.read < self.tokens.len() {
            return Ok(());
        }
        let _span = stage!("sample");
        if let Some(matcher) = &mut self.matcher {
            matcher.forbid(logits)?;
        }
        let token = self.sampler.sample(logits)?;
        self.first_token.get_or_insert_with(Instant::now);
        self.tokens.push(token);
        self.finish = self.take(token)?;
        Ok(())
    }

    /// Adds the token's text, and gives the reason to end there if there is one.
    fn take(&mut self, token: u32) -> Result<Option<Finish>> {
        let Rules { options, context_length, endings, .. } = self.rules;
        if let Some(&(_, finish)) = endings.iter().find(|&&(ending, _)| ending == token) {
            return Ok(Some(finish));
        }
        let may_go_on = self.matcher.as_mut().map_or(Ok(true), |matcher| matcher.advance(token))?;
        Ok(if self.stops.push(&self.stream.push(token)) {
            Some(Finish::Stop)
        } else if !may_go_on {
            Some(Finish::End)
        } else if options.max_tokens == Some(self.tokens.len() - self.prompt_tokens) {
            Some(Finish::MaxTokens)
        } else {
            (self.tokens.len() > *context_length).then_some(Finish::ContextFull)
        })
    }

    /// The text that is new since the last call, less any that may yet turn out to be a stop string.
    pub fn release(&mut self) -> &str {
        self.stops.release(self.finish.is_some())
    }

    /// Ends the sequence; as cancelled, if it hasn't finished.
    pub fn end(self) -> Generation {
        let (now, finish) = (Instant::now(), self.finish.unwrap_or(Finish::Cancelled));
        let first_token = self.first_token.unwrap_or(now);
        let was_cut = matches!(finish, Finish::Stop | Finish::Cancelled);
        Generation {
            text: self.stops.into_text(),
            tokens: self.tokens[self.prompt_tokens..].to_vec(),
            finish,
            incomplete: self.matcher.is_some_and(|mut matcher| was_cut || !matcher.matches()),
            prompt_tokens: self.prompt_tokens,
            reused_tokens: self.reused_tokens,
            prompt_time: first_token - self.started,
            decode_time: now - first_token,
        }
    }
}
