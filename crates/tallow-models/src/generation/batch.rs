//! The loop that feeds sequences to the decoder, several at a time.

use std::ops::ControlFlow;

use tallow_core::{DType, Result};

use super::ranks::{on_any_rank, shared_options};
use super::sequence::{Rules, Sequence, Start};
use super::{ConstraintCompiler, Finish, Generation, GenerationOptions};
use crate::{Cancellation, DecoderCache, DecoderRunner, Tokenizer, stage};

/// The most tokens in one step. It bounds the memory that a long prompt takes, and the wait for a cancellation.
const STEP_TOKENS: usize = 256;
/// The most sequences that hold a cache at one time. Others wait for a place.
const MAX_SEQUENCES: usize = 16;

/// Takes a sequence's index and its new text.
pub(crate) type Listener<'a> = &'a mut dyn FnMut(usize, &str) -> ControlFlow<()>;

/// A model, as generation needs it.
pub(crate) struct Batch<'a> {
    pub runner: &'a DecoderRunner,
    pub tokenizer: &'a Tokenizer,
    pub constraints: &'a ConstraintCompiler,
    pub cache_dtype: DType,
}

impl Batch<'_> {
    /// Continues every prompt. A sequence starts from `memory` as far as they agree, and the last to end leaves its own
    /// there.
    pub fn run(
        &self,
        prompts: Vec<Start>,
        options: &GenerationOptions,
        mut memory: Option<&mut Option<DecoderCache>>,
        listener: Listener,
    ) -> Result<Vec<Generation>> {
        let group = self.runner.decoder().group();
        let shared = (group.size() > 1).then(|| shared_options(options, &prompts, group)).transpose()?;
        let rules = self.rules(shared.as_ref().unwrap_or(options))?;
        let mut waiting = prompts.into_iter().enumerate().peekable();
        let (mut active, mut done) = (Vec::new(), Vec::new());
        while waiting.peek().is_some() || !active.is_empty() {
            for (index, start) in waiting.by_ref().take(MAX_SEQUENCES - active.len()) {
                let cache = self.cache_for(&start.tokens, memory.as_mut().and_then(|memory| memory.take()));
                active.push((Sequence::new(&rules, index, start, cache.len())?, cache));
            }
            let is_cancelled = options.cancellation.as_ref().is_some_and(Cancellation::is_cancelled);
            let is_cancelled = on_any_rank(vec![is_cancelled], group)?[0];
            if !is_cancelled && active.iter().all(|(sequence, _)| sequence.finish.is_none()) {
                active = self.step(active)?;
            }
            let has_heard_enough = active.iter_mut().map(|(sequence, _)| {
                let (index, text) = (sequence.index, sequence.release());
                !text.is_empty() && listener(index, text).is_break()
            });
            let mut has_heard_enough = on_any_rank(has_heard_enough.collect(), group)?.into_iter();
            let ended = active.extract_if(.., |(sequence, _)| {
                has_heard_enough.next() == Some(true) || is_cancelled || sequence.finish.is_some()
            });
            for (sequence, cache) in ended {
                done.push((sequence.index, sequence.end()));
                if let Some(memory) = &mut memory {
                    **memory = Some(cache);
                }
            }
        }
        done.sort_by_key(|&(index, _)| index);
        Ok(done.into_iter().map(|(_, generation)| generation).collect())
    }

    fn rules<'a>(&self, options: &'a GenerationOptions) -> Result<Rules<'a>> {
        let (tokenizer, config) = (self.tokenizer, self.runner.decoder().config());
        // A special token has no text, so a stop string that spells one has to be watched for as a token.
        let stops = options.stops.iter().filter_map(|stop| tokenizer.id(stop));
        let stops = stops.filter(|&id| tokenizer.is_special(id)).map(|id| (id, Finish::Stop));
        let endings = tokenizer.end_tokens().into_iter().map(|id| (id, Finish::End)).chain(stops).collect();
        let compile = |constraint| self.constraints.compile(constraint, tokenizer, config.vocab_size());
        let matcher = options.constraint.as_ref().map(compile).transpose()?;
        Ok(Rules { options, context_length: config.context_length(), endings, matcher })
    }

    fn cache_for(&self, prompt: &[u32], memory: Option<DecoderCache>) -> DecoderCache {
        let Some(cache) = memory else { return self.runner.new_cache(self.cache_dtype) };
        let shared = cache.tokens().iter().zip(prompt).take_while(|(known, token)| known == token).count();
        // The last token is read again in any case, for its logits.
        cache.truncated(shared.min(prompt.len() - 1))
    }

    /// Feeds each sequence one token, or as much of its prompt as there is room for.
    fn step<'a>(
        &self,
        active: Vec<(Sequence<'a>, DecoderCache)>,
    ) -> Result<Vec<(Sequence<'a>, DecoderCache)>> {
        let (mut sequences, caches): (Vec<_>, Vec<_>) = active.into_iter().unzip();
        let mut spare = STEP_TOKENS - sequences.len();
        let mut inputs = Vec::new();
        for unread in sequences.iter().map(Sequence::unread) {
            let extra = spare.min(unread.len() - 1);
            spare -= extra;
            inputs.push(&unread[..=extra]);
        }
        let counts: Vec<usize> = inputs.iter().map(|tokens| tokens.len()).collect();
        let (caches, mut logits) = {
            let _span = stage!("forward");
            let (caches, logits) = self.runner.feed(caches, &inputs)?;
            (caches, logits.to_vec::<f32>()?)
        };
        let rows = logits.chunks_mut(self.runner.decoder().config().vocab_size());
        for ((sequence, count), row) in sequences.iter_mut().zip(counts).zip(rows) {
            sequence.advance(count, row)?;
        }
        Ok(sequences.into_iter().zip(caches).collect())
    }
}
