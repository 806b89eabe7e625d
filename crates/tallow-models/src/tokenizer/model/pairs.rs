//! Byte-pair encoding: a word starts as its characters, and the best pair of neighbours merges until none can.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use ahash::AHashMap;
use tokenizers::Token;

use super::Vocabulary;

#[derive(Clone)]
pub struct PairModel {
    pub vocabulary: Vocabulary,
    pub order: Order,
    /// Whether a word that is a token stays whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// Whether a character that has no token becomes its bytes, as tokens like `<0xE2>`.
    pub byte_fallback: bool,
    /// The token for any other such character. Without one, it is left out.
    pub unknown: Option<u32>,
    /// Whether a run of unknown characters is one token.
    pub fuse_unknown: bool,
}

/// Which pairs merge, and which go first.
#[derive(Clone)]
pub enum Order {
    /// The pairs of a list, in its order.
    Listed(AHashMap<(u32, u32), Merge>),
    /// SentencePiece's rule: any pair that spells a token, the highest score first.
    Scored(Vec<f32>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merge {
    /// Lower goes first.
    pub rank: u32,
    pub result: u32,
}

impl Order {
    pub fn listed<'a>(
        vocabulary: &Vocabulary,
        pairs: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let mut merges = AHashMap::with_capacity(pairs.len());
        let mut joined = String::new();
        for ((left, right), rank) in pairs.zip(0..) {
            let id = |token: &str| {
                let missing = || format!("merge {} needs {token:?}, which isn't in the vocabulary", rank + 1);
                vocabulary.id(token).ok_or_else(missing)
            };
            joined.clear();
            joined.push_str(left);
            joined.push_str(right);
            merges.insert((id(left)?, id(right)?), Merge { rank, result: id(&joined)? });
        }
        Ok(Self::Listed(merges))
    }
}

/// A part of a word, in a doubly linked list. One that has merged into its left neighbour has no bytes.
struct Symbol {
    bytes: Range<usize>,
    id: Option<u32>,
    previous: Option<usize>,
    next: usize,
}

/// A merge that was possible when it was queued. The derived order is the best first, then the leftmost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: usize,
    end: usize,
    result: u32,
}

impl PairModel {
    pub fn new(vocabulary: Vocabulary, order: Order) -> Self {
        Self {
            vocabulary,
            order,
            whole_words: false,
            byte_fallback: false,
            unknown: None,
            fuse_unknown: false,
        }
    }

    pub fn tokenize(&self, word: &str) -> Vec<Token> {
        if self.whole_words
            && let Some(id) = self.vocabulary.id(word)
        {
            return vec![self.token(id, 0..word.len())];
        }
        let mut symbols = self.characters(word);
        self.merge(word, &mut symbols);

        let mut tokens: Vec<Token> = Vec::new();
        for Symbol { bytes, id, .. } in symbols.into_iter().filter(|symbol| !symbol.bytes.is_empty()) {
            if let Some(id) = id {
                tokens.push(self.token(id, bytes));
            } else if let Some(ids) = self.byte_tokens(&word[bytes.clone()]) {
                tokens.extend(ids.into_iter().zip(bytes).map(|(id, byte)| self.token(id, byte..byte + 1)));
            } else if let Some(unknown) = self.unknown {
                match tokens.last_mut() {
                    Some(last) if self.fuse_unknown && last.id == unknown => last.offsets.1 = bytes.end,
                    _ => tokens.push(self.token(unknown, bytes)),
                }
            }
        }
        tokens
    }

    fn characters(&self, word: &str) -> Vec<Symbol> {
        let keeps_unknown = self.byte_fallback || self.unknown.is_some();
        let mut symbols = Vec::with_capacity(word.len());
        for (start, character) in word.char_indices() {
            let bytes = start..start + character.len_utf8();
            let (id, index) = (self.vocabulary.id(&word[bytes.clone()]), symbols.len());
            if id.is_some() || keeps_unknown {
                symbols.push(Symbol { bytes, id, previous: index.checked_sub(1), next: index + 1 });
            }
        }
        symbols
    }

    fn merge(&self, word: &str, symbols: &mut [Symbol]) {
        let mut queue: BinaryHeap<_> =
            (0..symbols.len()).filter_map(|left| self.candidate(word, symbols, left)).map(Reverse).collect();
        while let Some(Reverse(Candidate { left, end, result, .. })) = queue.pop() {
            let right = symbols[left].next;
            // Either symbol may have merged with another since the pair was queued.
            if symbols[left].bytes.is_empty() || symbols.get(right).is_none_or(|right| right.bytes.end != end)
            {
                continue;
            }
            let next = symbols[right].next;
            symbols[right].bytes = 0..0;
            symbols[left] =
                Symbol { bytes: symbols[left].bytes.start..end, id: Some(result), next, ..symbols[left] };
            if let Some(after) = symbols.get_mut(next) {
                after.previous = Some(left);
            }
            let changed = symbols[left].previous.into_iter().chain([left]);
            queue.extend(changed.filter_map(|left| self.candidate(word, symbols, left)).map(Reverse));
        }
    }

    fn candidate(&self, word: &str, symbols: &[Symbol], left: usize) -> Option<Candidate> {
        let (first, second) = (&symbols[left], symbols.get(symbols[left].next)?);
        let Merge { rank, result } = match &self.order {
            Order::Listed(merges) => *merges.get(&(first.id?, second.id?))?,
            Order::Scored(scores) => {
                let result = self.vocabulary.id(&word[first.bytes.start..second.bytes.end])?;
                Merge { rank: rank_of_score(*scores.get(result as usize)?), result }
            }
        };
        Some(Candidate { rank, left, end: second.bytes.end, result })
    }

    fn byte_tokens(&self, character: &str) -> Option<Vec<u32>> {
        let id = |byte: u8| self.vocabulary.id(&format!("<0x{byte:02X}>"));
        self.byte_fallback.then(|| character.bytes().map(id).collect())?
    }

    fn token(&self, id: u32, bytes: Range<usize>) -> Token {
        Token::new(id, self.vocabulary.token(id).unwrap_or_default().to_owned(), (bytes.start, bytes.end))
    }
}

/// The byte that a token like `<0xE2>` stands for.
pub fn byte_of_token(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// An integer that falls as the score rises.
fn rank_of_score(score: f32) -> u32 {
    // The sum turns -0 into 0. The bits of a negative float already grow as it falls.
    let bits = (score + 0.0).to_bits();
    if bits >> 31 == 1 { bits } else { i32::MAX as u32 - bits }
}
