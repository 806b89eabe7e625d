//! A tokenizer from GGUF metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use tallow_core::{Error, ErrorKind, Result};
use tallow_io::GgufValue;
use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip};
use tokenizers::normalizers::{self, Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{AddedToken, PostProcessorWrapper};

use super::splitting::{self, Splitting};
use super::{
    ADD_BOS, ADD_SPACE, MERGES, MODEL, OTHER_ENDS, ROLES, SCORES, SPLITTING, TEMPLATE, TOKENS, TYPES,
};
use super::{KNOWN_ENDS, Metadata, kind};
use crate::errors::{damaged, unsupported};
use crate::stage;
use crate::tokenizer::model::{Model, Order, PairModel, Vocabulary};
use crate::tokenizer::parts::Parts;
use crate::tokenizer::stream::SPACE_MARK;
use crate::tokenizer::{Roles, Tokenizer, failed};

/// The errors name the key at fault, and leave the file to the caller.
pub(crate) fn read(metadata: &Metadata) -> Result<Tokenizer> {
    let _span = stage!("load tokenizer");
    let keys = Keys(metadata);
    let read_steps = match keys.required(MODEL, GgufValue::as_str)? {
        "llama" => sentence_piece,
        "gpt2" => byte_level,
        other => {
            return Err(unsupported(MODEL, format!("{other:?} isn't supported; \"gpt2\" and \"llama\" are")));
        }
    };
    let (vocabulary, added_tokens) = tokens(keys)?;
    let is_end = |token: &&AddedToken| token.special && KNOWN_ENDS.contains(&token.content.as_str());
    let mut roles = Roles {
        named: BTreeMap::new(),
        ends: added_tokens.iter().filter(is_end).filter_map(|token| vocabulary.id(&token.content)).collect(),
        templates: templates(metadata),
    };
    let Steps { mut parts, adds_bos, default_ids } = read_steps(keys, vocabulary)?;

    let vocabulary = &parts.model.vocabulary;
    for ((role, key), default) in ROLES.into_iter().zip(default_ids) {
        let token = keys.id(key)?.or(default).and_then(|id| vocabulary.token(id));
        roles.named.extend(token.map(|token| (role.to_owned(), token.to_owned())));
    }
    for key in OTHER_ENDS {
        roles.ends.extend(keys.id(key)?.filter(|id| !roles.ends.contains(id)));
    }
    let id_of = |role: &str| vocabulary.id(roles.named.get(role)?);
    if keys.optional(ADD_BOS, GgufValue::as_bool)?.unwrap_or(adds_bos) {
        parts.post_processor = id_of("bos_token").map(starting_with).transpose().map_err(failed)?;
    }
    if parts.model.byte_fallback {
        parts.model.unknown = id_of("unk_token");
    }
    parts.added_tokens = added_tokens;
    let inner = Arc::new(parts.assemble(Model::Pairs).map_err(failed)?);
    Ok(Tokenizer { inner, roles: Arc::new(roles), max_length: None })
}

/// What depends on the kind of tokenizer, with what llama.cpp assumes where the file is silent.
struct Steps {
    parts: Parts<PairModel>,
    adds_bos: bool,
    /// For each of [`ROLES`].
    default_ids: [Option<u32>; 4],
}

fn sentence_piece(keys: Keys, vocabulary: Vocabulary) -> Result<Steps> {
    let count = vocabulary.id_limit();
    let scores = keys.optional(SCORES, GgufValue::to_f32s)?.unwrap_or_else(|| vec![0.0; count]);
    if scores.len() < count {
        return Err(damaged(SCORES, format!("there are {} scores for {count} tokens", scores.len())));
    }
    let replace = |from: &str, to: &str| Replace::new(from, to).map_err(failed);
    let mut encoding = vec![replace(" ", SPACE_MARK)?.into()];
    let mut decoding = vec![replace(SPACE_MARK, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    if keys.optional(ADD_SPACE, GgufValue::as_bool)?.unwrap_or(true) {
        encoding.push(Prepend::new(SPACE_MARK.into()).into());
        decoding.push(Strip::new(' ', 1, 0).into());
    }
    let parts = Parts {
        normalizer: Some(normalizers::Sequence::new(encoding).into()),
        decoder: Some(decoders::sequence::Sequence::new(decoding).into()),
        ..Parts::of(PairModel { byte_fallback: true, ..PairModel::new(vocabulary, Order::Scored(scores)) })
    };
    Ok(Steps { parts, adds_bos: true, default_ids: [Some(1), Some(2), Some(0), None] })
}

fn byte_level(keys: Keys, vocabulary: Vocabulary) -> Result<Steps> {
    let name = keys.optional(SPLITTING, GgufValue::as_str)?.unwrap_or("default");
    let Some(splitting @ &Splitting { whole_words, .. }) = Splitting::named(name) else {
        let known: Vec<_> = splitting::ALL.iter().flat_map(|splitting| splitting.names).copied().collect();
        return Err(unsupported(
            SPLITTING,
            format!("{name:?} isn't supported; these are: {}", known.join(", ")),
        ));
    };
    let merges = keys.required(MERGES, GgufValue::as_strings)?;
    let pairs = merges.iter().map(|merge| merge.split_once(' ').unwrap_or((merge, "")));
    let order = Order::listed(&vocabulary, pairs).map_err(|cause| damaged(MERGES, cause))?;
    let parts = Parts {
        pre_tokenizer: Some(splitting.pre_tokenizer().map_err(failed)?),
        decoder: Some(ByteLevel::default().into()),
        ..Parts::of(PairModel { whole_words, ..PairModel::new(vocabulary, order) })
    };
    Ok(Steps { parts, adds_bos: whole_words, default_ids: [None; 4] })
}

/// The vocabulary without its padding, and the tokens that are found in a text before it is split.
fn tokens(keys: Keys) -> Result<(Vocabulary, Vec<AddedToken>)> {
    let tokens = keys.required(TOKENS, GgufValue::as_strings)?;
    let kinds =
        keys.optional(TYPES, GgufValue::to_i64s)?.unwrap_or_else(|| vec![kind::NORMAL.into(); tokens.len()]);
    if kinds.len() < tokens.len() {
        return Err(damaged(TYPES, format!("there are {} types for {} tokens", kinds.len(), tokens.len())));
    }
    // Phi-3's markers take the white space after them, for which the format has no place.
    let text = |key| keys.0.get(key).and_then(GgufValue::as_str);
    let is_phi3 = text("general.architecture") == Some("phi3") && text(MODEL) == Some("llama");

    let (mut vocabulary, mut added) = (Vocabulary::default(), Vec::new());
    for ((token, kind), id) in tokens.iter().zip(kinds).zip(0..) {
        let (token, kind): (&str, _) = (token, i32::try_from(kind).unwrap_or(kind::NORMAL));
        if kind != kind::UNUSED {
            vocabulary.insert(token, id).map_err(|cause| damaged(TOKENS, cause))?;
        }
        if matches!(kind, kind::UNKNOWN | kind::CONTROL | kind::USER_DEFINED) {
            // Some files give an end marker the wrong type, but Gemma's `</s>` really is text: an HTML tag.
            let is_special = kind != kind::USER_DEFINED || (KNOWN_ENDS.contains(&token) && token != "</s>");
            let strips = is_phi3 && !matches!(token, "<unk>" | "<s>" | "<|endoftext|>");
            added.push(AddedToken::from(token, is_special).normalized(false).rstrip(strips));
        }
    }
    Ok((vocabulary, added))
}

fn templates(metadata: &Metadata) -> BTreeMap<String, String> {
    let template = |(key, value): (&String, &GgufValue)| {
        let name = match key.strip_prefix(TEMPLATE)? {
            "" => Roles::DEFAULT_TEMPLATE,
            rest => rest.strip_prefix('.')?,
        };
        Some((name.to_owned(), value.as_str()?.to_owned()))
    };
    metadata.iter().filter_map(template).collect()
}

fn starting_with(bos: u32) -> tokenizers::Result<PostProcessorWrapper> {
    let mut template = TemplateProcessing::builder();
    template.try_single("bos $A")?.try_pair("bos $A bos:1 $B:1")?;
    Ok(template.special_tokens(vec![SpecialToken::from(("bos", bos))]).build()?.into())
}

#[derive(Clone, Copy)]
struct Keys<'a>(&'a Metadata);

impl<'a> Keys<'a> {
    fn optional<T>(self, key: &str, convert: impl FnOnce(&'a GgufValue) -> Option<T>) -> Result<Option<T>> {
        self.0
            .get(key)
            .map(|value| convert(value).ok_or_else(|| damaged(key, "the value has the wrong type")))
            .transpose()
    }

    fn required<T>(self, key: &str, convert: impl FnOnce(&'a GgufValue) -> Option<T>) -> Result<T> {
        let missing =
            || Error::new(ErrorKind::Format, format!("there is no tokenizer in it: {key} is missing"));
        self.optional(key, convert)?.ok_or_else(missing)
    }

    fn id(self, key: &str) -> Result<Option<u32>> {
        self.optional(key, |value| value.as_u64()?.try_into().ok())
    }
}
