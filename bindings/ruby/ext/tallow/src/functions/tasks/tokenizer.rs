//! Text to token ids and back.

use std::sync::Arc;

use tallow::models::Tokenizer;

use super::TEXTS;
use crate::convert::{Name, Source};
use crate::offload::{in_chunks, offload, offload_unless};
use crate::table::table;

/// This many bytes of text, or this many ids, take a few milliseconds.
const SHORT: usize = 16 << 10;

/// Ids, type ids, and the bytes behind each token that isn't special.
type Encoded = (Vec<u32>, Vec<u32>, Vec<Option<(usize, usize)>>);

table! { NATIVE for ["Native."] with call {
    [tokenizer] (source: Source) -> Arc<Tokenizer> => offload(call, || Tokenizer::load(source.0))?.into();
    [tokenizer_sizes] (tokenizer: Arc<Tokenizer>) -> (usize, usize, Option<usize>)
        => (tokenizer.vocab_size(), tokenizer.base_vocab_size(), tokenizer.max_length());
    [encode] (tokenizer: Arc<Tokenizer>, texts: Vec<String>, special: bool,
        limit: usize) -> Vec<Vec<u32>> => {
        let is_short = texts.iter().map(|text| text.len() + 1).sum::<usize>() <= SHORT;
        let encode = move |text: &String| match special {
            true => Ok(tokenizer.encode(text, limit)?.ids),
            false => Ok(tokenizer.encode_plain(text)?.into_iter().take(limit).collect()),
        };
        let encode_all = move || in_chunks(&texts, TEXTS, |texts| texts.iter().map(&encode).collect());
        offload_unless(is_short, call, encode_all)?
    };
    [encoding] (tokenizer: Arc<Tokenizer>, text: String, pair: Option<String>, limit: usize) -> Encoded => {
        let is_short = text.len() + pair.as_ref().map_or(0, String::len) <= SHORT;
        let (tokens, ranges) = offload_unless(is_short, call, move || match pair {
            Some(pair) => Ok((tokenizer.encode_pair(&text, &pair, limit)?, Vec::new())),
            None => tokenizer.locate(&text, limit),
        })?;
        let ranges = ranges.into_iter().map(|range| range.map(|range| (range.start, range.end)));
        (tokens.ids, tokens.type_ids, ranges.collect())
    };
    [decode decode_with_special] (tokenizer: Arc<Tokenizer>, ids: Vec<u32>) -> String
        => offload_unless(ids.len() <= SHORT, call, move || this!(Tokenizer)(&tokenizer, &ids))?;
    [token] (tokenizer: Arc<Tokenizer>, id: u32) -> Option<String> => tokenizer.token(id);
    [token_id] (tokenizer: Arc<Tokenizer>, token: String) -> Option<u32> => tokenizer.id(&token);
    [special_id] (tokenizer: Arc<Tokenizer>, role: Name) -> Option<u32> => tokenizer.special_id(&role.0);
    [end_tokens] (tokenizer: Arc<Tokenizer>) -> Vec<u32> => tokenizer.end_tokens();
    [vocabulary] (tokenizer: Arc<Tokenizer>) -> Vec<(String, u32)>
        => offload(call, move || Ok(tokenizer.vocabulary().collect()))?;
    [has_chat_template] (tokenizer: Arc<Tokenizer>) -> bool => tokenizer.has_chat_template();
}}
