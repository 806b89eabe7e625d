//! Long documents in pieces that a model can take whole.

use std::ops::Range;

use tallow_core::Result;

use super::{Offsets, Tokenizer};
use crate::errors::invalid;

/// A piece of a document.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk<'a> {
    /// The piece, as it stands in the document.
    pub text: &'a str,
    /// Its bytes in the document.
    pub range: Range<usize>,
}

impl AsRef<str> for Chunk<'_> {
    fn as_ref(&self) -> &str {
        self.text
    }
}

impl Tokenizer {
    /// Splits `text` into chunks of at most `max_tokens`, not counting special tokens.
    ///
    /// Neighbours share up to `overlap` tokens. Chunks end between words, unless one word is too long.
    pub fn chunks<'a>(&self, text: &'a str, max_tokens: usize, overlap: usize) -> Result<Vec<Chunk<'a>>> {
        self.chunks_after("", text, max_tokens, overlap)
    }

    /// Like [`chunks`](Self::chunks), where `prompt` goes before each chunk and counts among its tokens.
    pub(crate) fn chunks_after<'a>(
        &self,
        prompt: &str,
        text: &'a str,
        max_tokens: usize,
        overlap: usize,
    ) -> Result<Vec<Chunk<'a>>> {
        let size = max_tokens.saturating_sub(self.count(prompt)?);
        if overlap >= size {
            let cause = format!("chunks of {size} tokens can't overlap by {overlap}");
            return Err(invalid(cause));
        }
        let encoding = self.split(text, Offsets::Keep)?;
        let (offsets, words, count) = (encoding.get_offsets(), encoding.get_word_ids(), encoding.len());
        let starts_word = |&token: &usize| token == count || words[token] != words[token - 1];
        let end_within =
            |start: usize, limit: usize| (start + 1..=limit).rev().find(starts_word).unwrap_or(limit);
        let bytes = |start: usize, end: usize| offsets[start].0..offsets[end - 1].1.max(offsets[start].0);

        let mut chunks = Vec::new();
        let (mut start, mut covered) = (0, 0);
        while covered < count {
            let mut end = end_within(start, start.saturating_add(size).min(count));
            // Out of its context, a chunk's first word may take more tokens than it did.
            while end > start + 1 && self.count(&[prompt, &text[bytes(start, end)]].concat())? > max_tokens {
                end = end_within(start, end - 1);
            }
            // A long word may leave no room for anything but the overlap, which then has to go.
            if end <= covered {
                start = covered;
                continue;
            }
            chunks.push(Chunk { text: &text[bytes(start, end)], range: bytes(start, end) });
            covered = end;
            start = (end.saturating_sub(overlap).max(start + 1)..end).find(starts_word).unwrap_or(end);
        }
        Ok(chunks)
    }
}
