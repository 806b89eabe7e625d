//! Tokens and their ids, in three allocations.

use std::ops::Range;

use ahash::RandomState;
use hashbrown::HashTable;

/// Sixteen times the largest published vocabulary.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Clone, Default)]
pub struct Vocabulary {
    /// All tokens, end to end.
    text: String,
    /// Each id's part of the text, which is empty if no token has the id.
    spans: Vec<Range<u32>>,
    ids: HashTable<u32>,
    hasher: RandomState,
}

impl Vocabulary {
    /// If a token comes twice, the later id is the one that it encodes to.
    pub fn insert(&mut self, token: &str, id: u32) -> Result<(), String> {
        let Self { text, spans, ids, hasher } = self;
        let end = u32::try_from(text.len() + token.len()).ok().filter(|_| id < MAX_TOKENS);
        let end = end.ok_or_else(|| format!("token {id} is past the limit of {MAX_TOKENS} tokens"))?;
        spans.resize(spans.len().max(id as usize + 1), 0..0);
        if !spans[id as usize].is_empty() {
            return Err(format!("two tokens have the id {id}"));
        }
        spans[id as usize] = text.len() as u32..end;
        text.push_str(token);
        let token_of = |id: &u32| part(text, &spans[*id as usize]);
        ids.entry(hasher.hash_one(token), |id| token_of(id) == token, |id| hasher.hash_one(token_of(id)))
            .insert(id);
        Ok(())
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(token), |&id| self.token(id) == Some(token)).copied()
    }

    pub fn token(&self, id: u32) -> Option<&str> {
        self.spans.get(id as usize).filter(|span| span.start < span.end).map(|span| part(&self.text, span))
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        self.spans.len()
    }
}

fn part<'a>(text: &'a str, span: &Range<u32>) -> &'a str {
    &text[span.start as usize..span.end as usize]
}
