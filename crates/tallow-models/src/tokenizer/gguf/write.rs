//! A tokenizer as GGUF metadata.

use tallow_core::{Error, Result};
use tallow_io::GgufValue;
use tokenizers::NormalizerWrapper;

use super::splitting::Splitting;
use super::{ADD_BOS, ADD_SPACE, MERGES, MODEL, OTHER_ENDS, ROLES, SCORES, SPLITTING, TOKENS, TYPES};
use super::{KNOWN_ENDS, Metadata, TEMPLATE, TEMPLATE_NAMES, kind};
use crate::errors::{damaged, unsupported};
use crate::tokenizer::model::{Model, Order, PairModel, byte_of_token};
use crate::tokenizer::stream::{SPACE_MARK, Spelling};
use crate::tokenizer::{Roles, Tokenizer};

type Entries = Vec<(&'static str, GgufValue)>;

/// The tokens are padded to `vocab_size`, the rows of the model's embeddings, since llama.cpp counts those by them.
pub(crate) fn write(tokenizer: &Tokenizer, vocab_size: usize) -> Result<Metadata> {
    let Model::Pairs(model) = tokenizer.inner.get_model() else { return Err(unwritable("it isn't BPE")) };
    // Added tokens may lie past the model's rows, as Gemma 3's token for an image does.
    if model.vocabulary.id_limit() > vocab_size {
        let cause = format!("it has {} tokens, but the model only {vocab_size}", model.vocabulary.id_limit());
        return Err(damaged("tokenizer", cause));
    }
    let spelling = Spelling::of(tokenizer.inner.get_decoder());
    let mut entries = match spelling {
        Spelling::ByteLevel => byte_level(tokenizer, model)?,
        Spelling::Pieces => sentence_piece(tokenizer, model, vocab_size)?,
        Spelling::Other => {
            return Err(unwritable("it is neither byte-level nor SentencePiece with byte fallback"));
        }
    };
    let (tokens, kinds): (Vec<String>, Vec<i32>) =
        (0..vocab_size as u32).map(|id| token_and_kind(tokenizer, id, spelling == Spelling::Pieces)).unzip();
    entries.extend([(TOKENS, tokens.into()), (TYPES, kinds.into())]);
    entries.extend(special_ids(tokenizer)?);

    let mut metadata: Metadata = entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let mut names = Vec::new();
    for (name, template) in &tokenizer.roles.templates {
        let is_default = name == Roles::DEFAULT_TEMPLATE;
        let key = if is_default { TEMPLATE.to_owned() } else { format!("{TEMPLATE}.{name}") };
        metadata.insert(key, template.as_str().into());
        names.extend((!is_default).then(|| name.clone()));
    }
    metadata.extend((!names.is_empty()).then(|| (TEMPLATE_NAMES.to_owned(), names.into())));
    Ok(metadata)
}

fn byte_level(tokenizer: &Tokenizer, model: &PairModel) -> Result<Entries> {
    let splitting =
        tokenizer.inner.get_pre_tokenizer().and_then(|step| Splitting::recognise(step, model.whole_words));
    let (Some(splitting), Order::Listed(merges)) = (splitting, &model.order) else {
        return Err(unwritable("its pre-tokenizer isn't one that has a name there"));
    };
    if !tokenizer.inner.get_normalizer().is_none_or(only_composes) {
        return Err(unwritable("it has a normalizer"));
    }
    let mut merges: Vec<_> = merges.iter().map(|(pair, merge)| (merge.rank, pair)).collect();
    merges.sort_unstable();
    let token = |id| model.vocabulary.token(id).unwrap_or_default();
    let merges: Vec<String> =
        merges.iter().map(|(_, pair)| [token(pair.0), token(pair.1)].join(" ")).collect();
    Ok(vec![(MODEL, "gpt2".into()), (SPLITTING, splitting.names[0].into()), (MERGES, merges.into())])
}

/// Qwen's NFC changes few texts, and llama.cpp runs those models without it.
fn only_composes(step: &NormalizerWrapper) -> bool {
    match step {
        NormalizerWrapper::NFC(_) => true,
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().all(only_composes),
        _ => false,
    }
}

fn sentence_piece(tokenizer: &Tokenizer, model: &PairModel, vocab_size: usize) -> Result<Entries> {
    let mut scores = vec![f32::MIN; vocab_size];
    match &model.order {
        Order::Scored(known) => scores.iter_mut().zip(known).for_each(|(score, known)| *score = *known),
        // The list was made from the scores, so a token's first merge gives back its place among them.
        Order::Listed(merges) => merges.values().for_each(|merge| {
            scores[merge.result as usize] = scores[merge.result as usize].max(-(merge.rank as f32));
        }),
    }
    let first = tokenizer.encode_plain("a")?.first().map(|&id| tokenizer.token_bytes(id));
    let adds_space = first.is_some_and(|bytes| bytes.starts_with(b" "));
    Ok(vec![
        (MODEL, "llama".into()),
        (SPLITTING, "default".into()),
        (SCORES, scores.into()),
        (ADD_SPACE, adds_space.into()),
    ])
}

fn token_and_kind(tokenizer: &Tokenizer, id: u32, is_pieces: bool) -> (String, i32) {
    let Some(token) = tokenizer.token(id) else { return (format!("[PAD{id}]"), kind::UNUSED) };
    match tokenizer.inner.get_added_vocabulary().get_added_tokens_decoder().get(&id) {
        _ if is_pieces && tokenizer.special_id("unk_token") == Some(id) => (token, kind::UNKNOWN),
        _ if is_pieces && byte_of_token(&token).is_some() => (token, kind::BYTE),
        Some(added) if added.special => (added.content.clone(), kind::CONTROL),
        // These are looked for in the text as the user wrote it.
        Some(added) if is_pieces => (added.content.replace(SPACE_MARK, " "), kind::USER_DEFINED),
        Some(added) => (added.content.clone(), kind::USER_DEFINED),
        None => (token, kind::NORMAL),
    }
}

fn special_ids(tokenizer: &Tokenizer) -> Result<Entries> {
    let (start, ends) = (tokenizer.start_tokens()?, tokenizer.end_tokens());
    if start.len() > 1 {
        return Err(unwritable("it puts several tokens before a text"));
    }
    let ids = ROLES.into_iter().filter_map(|(role, key)| {
        let id = match role {
            // GPT-2 names none, and llama.cpp would take token 11.
            "bos_token" => start.first().copied().or(tokenizer.special_id(role)).or(ends.first().copied()),
            "eos_token" => ends.first().copied(),
            _ => tokenizer.special_id(role),
        };
        Some((key, id?))
    });
    // Those that aren't known by name come first, since there are places for only two.
    let mut others: Vec<u32> = ends.iter().copied().skip(1).collect();
    others.sort_by_key(|&id| tokenizer.token(id).is_some_and(|token| KNOWN_ENDS.contains(&token.as_str())));
    let ids = ids.chain(OTHER_ENDS.into_iter().zip(others)).map(|(key, id)| (key, id.into()));
    Ok(ids.chain([(ADD_BOS, (!start.is_empty()).into())]).collect())
}

fn unwritable(cause: &str) -> Error {
    unsupported("GGUF can't hold this tokenizer", cause)
}

#[cfg(test)]
mod tests {
    use tallow_io::Gguf;

    use super::super::read;
    use super::*;

    const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    const TEXT: &str = "The  quick fox's 1234 naïve 🦀 aaaaaaa\r\n";

    #[test]
    fn what_was_read_is_written_again() {
        for file in ["pieces.gguf", "bytes.gguf"] {
            let original = Gguf::open(format!("{FIXTURES}/generation/{file}")).unwrap().metadata;
            let tokenizer = read(&original).unwrap();
            let written = write(&tokenizer, tokenizer.vocab_size()).unwrap();
            for (key, value) in original.iter().filter(|(key, _)| key.starts_with("tokenizer.")) {
                assert_eq!(&written[key], value, "{file}: {key}");
            }
        }
    }

    #[test]
    fn a_tokenizer_json_keeps_its_ids_and_roles() {
        for model in ["chat", "roberta"] {
            let original = Tokenizer::load(format!("{FIXTURES}/seeded/{model}")).unwrap();
            let metadata = write(&original, original.vocab_size() + 3).unwrap();
            assert_eq!(metadata[TOKENS].as_strings().unwrap().len(), original.vocab_size() + 3);
            let copy = read(&metadata).unwrap();
            assert!(copy.vocabulary().eq(original.vocabulary()), "{model}");
            assert_eq!(copy.encode_prompt(TEXT).unwrap(), original.encode_prompt(TEXT).unwrap(), "{model}");
            assert_eq!(copy.end_tokens(), original.end_tokens(), "{model}");
            assert_eq!(copy.roles.templates, original.roles.templates, "{model}");
        }
        let word_pieces = Tokenizer::load(format!("{FIXTURES}/seeded/bert")).unwrap();
        assert!(write(&word_pieces, 100).unwrap_err().message().contains("isn't BPE"));
    }
}
