//! A byte-pair model from `tokenizer.json`, without a copy of each string on the way.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Order, PairModel, Vocabulary};

#[derive(Deserialize)]
struct Fields<'a> {
    vocab: Vocabulary,
    #[serde(borrow)]
    merges: Vec<Pair<'a>>,
    unk_token: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Written as `["a", "b"]`, or in older files as `"a b"`.
struct Pair<'a>(Cow<'a, str>, Cow<'a, str>);

impl<'de> Deserialize<'de> for PairModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        let pairs = fields.merges.iter().map(|Pair(left, right)| (&**left, &**right));
        Ok(Self {
            order: Order::listed(&fields.vocab, pairs).map_err(Error::custom)?,
            whole_words: fields.ignore_merges.unwrap_or(false),
            byte_fallback: fields.byte_fallback.unwrap_or(false),
            unknown: fields.unk_token.and_then(|token| fields.vocab.id(&token)),
            fuse_unknown: fields.fuse_unk.unwrap_or(false),
            vocabulary: fields.vocab,
        })
    }
}

impl<'de> Deserialize<'de> for Vocabulary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Vocabulary {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tokens to ids")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Text(token), id)) = entries.next_entry()? {
            self.insert(&token, id).map_err(Error::custom)?;
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Pair<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PairVisitor)
    }
}

struct PairVisitor;

impl<'de> Visitor<'de> for PairVisitor {
    type Value = Pair<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a merge of two tokens")
    }

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Pair<'de>, E> {
        halves(text).map(|(left, right)| Pair(left.into(), right.into()))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Pair<'de>, E> {
        halves(text).map(|(left, right)| Pair(left.to_owned().into(), right.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut tokens: A) -> Result<Pair<'de>, A::Error> {
        match (tokens.next_element()?, tokens.next_element()?) {
            (Some(Text(left)), Some(Text(right))) => Ok(Pair(left, right)),
            _ => Err(Error::custom("a merge has fewer than two tokens")),
        }
    }
}

fn halves<E: Error>(merge: &str) -> Result<(&str, &str), E> {
    merge.split_once(' ').ok_or_else(|| E::custom(format!("the merge {merge:?} isn't two tokens")))
}
