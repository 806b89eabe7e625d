//! A tokenizer from `tokenizer.json`, or from `vocab.txt` and its settings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tallow_core::{Error, ErrorKind, Result};
use tallow_io::{FileBytes, ModelFiles};
use tokenizers::models::bpe::Vocab;
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::{BertNormalizer, Precompiled};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{AddedToken, ModelWrapper, PostProcessorWrapper};

use super::Tokenizer;
use super::model::Model;
use super::parts::{Parts, Pipeline};
use crate::errors::damaged;
use crate::{json, stage};

/// A tokenizer's files, fetched but not yet parsed.
pub(crate) struct TokenizerFiles {
    settings: Settings,
    vocabulary: Vocabulary,
}

enum Vocabulary {
    Json(FileBytes),
    Words { list: FileBytes, added: HashMap<String, u32> },
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    /// A float, because "no limit" is written as 1e30.
    model_max_length: Option<f64>,
    max_len: Option<f64>,
    tokenizer_class: Option<String>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    unk_token: Option<Token>,
    cls_token: Option<Token>,
    sep_token: Option<Token>,
    pad_token: Option<Token>,
    mask_token: Option<Token>,
    added_tokens_decoder: BTreeMap<u32, Token>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Detailed {
        content: String,
        #[serde(default)]
        special: bool,
    },
}

impl Token {
    fn text(&self) -> &str {
        let (Self::Plain(content) | Self::Detailed { content, .. }) = self;
        content
    }
}

impl TokenizerFiles {
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let vocabulary = if let Some(file) = files.find("tokenizer.json")? {
            Vocabulary::Json(file)
        } else if let Some(list) = files.find("vocab.txt")? {
            Vocabulary::Words { list, added: json::parse_or_default(files, "added_tokens.json")? }
        } else {
            // Asking again, as for a file that must exist, brings out why it couldn't be had.
            Vocabulary::Json(files.get("tokenizer.json").map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    Error::new(error.kind(), format!("{error}, and there is no vocab.txt"))
                }
                _ => error,
            })?)
        };
        Ok(Self { vocabulary, settings: json::parse_or_default(files, "tokenizer_config.json")? })
    }

    /// A `tokenizer.json` on its own.
    pub fn alone(file: FileBytes) -> Self {
        Self { vocabulary: Vocabulary::Json(file), settings: Settings::default() }
    }

    pub fn parse(&self) -> Result<Tokenizer> {
        let _span = stage!("load tokenizer");
        let inner = match &self.vocabulary {
            Vocabulary::Json(file) => parse_json(file)?,
            Vocabulary::Words { list, added } => word_pieces(list.text()?, added, &self.settings)
                .map_err(|cause| damaged(list.name(), cause))?,
        };
        let max_length = self.settings.model_max_length.or(self.settings.max_len);
        let max_length =
            max_length.filter(|length| (1.0..1e9).contains(length)).map(|length| length as usize);
        Ok(Tokenizer { inner: Arc::new(inner), roles: Arc::default(), max_length })
    }
}

fn parse_json(file: &FileBytes) -> Result<Pipeline> {
    #[derive(Deserialize)]
    struct Outline {
        model: Kind,
        #[serde(default)]
        normalizer: Value,
        #[serde(default)]
        post_processor: Value,
    }

    #[derive(Deserialize)]
    struct Kind {
        r#type: Option<String>,
        merges: Option<IgnoredAny>,
        continuing_subword_prefix: Option<String>,
        end_of_word_suffix: Option<String>,
    }

    let outline: Outline = json::parse(file)?;
    for step in [&outline.normalizer, &outline.post_processor] {
        check_step(step).map_err(|cause| damaged(file.name(), cause))?;
    }
    let Kind { r#type, merges, continuing_subword_prefix, end_of_word_suffix } = outline.model;
    let has_affix =
        [continuing_subword_prefix, end_of_word_suffix].iter().flatten().any(|text| !text.is_empty());
    // Left to find the kind itself, the library copies the vocabulary several times, which would be
    // most of a short program's run.
    let pipeline = match r#type.as_deref().or(merges.map(|_| "BPE")) {
        Some("BPE") if !has_affix => json::parse::<Parts<_>>(file)?.assemble(Model::Pairs),
        Some("WordPiece") => json::parse::<Parts<WordPiece>>(file)?.assemble(library_model),
        Some("Unigram") => json::parse::<Parts<Unigram>>(file)?.assemble(library_model),
        _ => json::parse::<Parts<_>>(file)?.assemble(Model::Library),
    };
    pipeline.map_err(|cause| damaged(file.name(), cause))
}

fn library_model(model: impl Into<ModelWrapper>) -> Model {
    Model::Library(model.into())
}

/// Finds the damage in a normalizer or a post-processor that the library would panic on.
fn check_step(step: &Value) -> Result<(), String> {
    let items = |key: &str| step[key].as_array().into_iter().flatten();
    if step["type"] == "Precompiled" {
        let table = serde_json::from_str::<Precompiled>(&step.to_string());
        table.map_err(|_| "the normalizer's precompiled_charsmap is damaged")?;
    }
    let mut used =
        items("single").chain(items("pair")).filter_map(|piece| piece["SpecialToken"]["id"].as_str());
    if let Some(token) = used.find(|token| step["special_tokens"][token].is_null()) {
        return Err(format!("the post-processor uses the special token {token} without defining it"));
    }
    items("normalizers").chain(items("processors")).try_for_each(check_step)
}

/// BERT's tokenizer, or MPNet's, over a list of one token a line.
fn word_pieces(
    list: &str,
    added: &HashMap<String, u32>,
    settings: &Settings,
) -> tokenizers::Result<Pipeline> {
    let vocabulary: Vocab = list.lines().map(str::to_owned).zip(0..).collect();
    let is_mpnet = match &settings.tokenizer_class {
        Some(class) => class.starts_with("MPNet"),
        None => list.lines().next() == Some("<s>"),
    };
    let special = |token: &Option<Token>, bert: &str, mpnet: &str| {
        token.as_ref().map_or(if is_mpnet { mpnet } else { bert }, Token::text).to_owned()
    };
    let with_id = |token: String| match vocabulary.get(&token) {
        Some(&id) => Ok((token, id)),
        None => Err(format!("the special token {token} is missing")),
    };
    let (unknown, _) = with_id(special(&settings.unk_token, "[UNK]", "[UNK]"))?;
    let first = with_id(special(&settings.cls_token, "[CLS]", "<s>"))?;
    let last = with_id(special(&settings.sep_token, "[SEP]", "</s>"))?;
    let padding = special(&settings.pad_token, "[PAD]", "<pad>");
    let mask = special(&settings.mask_token, "[MASK]", "<mask>");

    // Tokens added after the list take the next ids, so their order matters.
    let mut tokens: BTreeMap<u32, _> =
        added.iter().map(|(text, &id)| (id, AddedToken::from(text, false))).collect();
    for (&id, token) in &settings.added_tokens_decoder {
        tokens.insert(
            id,
            AddedToken::from(token.text(), matches!(token, Token::Detailed { special: true, .. })),
        );
    }
    for text in [&unknown, &first.0, &last.0, &padding, &mask] {
        tokens.extend(vocabulary.get(text).map(|&id| (id, AddedToken::from(text, true))));
    }

    let model = WordPiece::builder().vocab(vocabulary).unk_token(unknown).build()?;
    let split_chinese = settings.tokenize_chinese_chars.unwrap_or(true);
    let lowercase = settings.do_lower_case.unwrap_or(true);
    let template: PostProcessorWrapper = match is_mpnet {
        true => RobertaProcessing::new(last, first).add_prefix_space(false).into(),
        false => BertProcessing::new(last, first).into(),
    };
    let parts = Parts {
        added_tokens: tokens.into_values().collect(),
        normalizer: Some(BertNormalizer::new(true, split_chinese, settings.strip_accents, lowercase).into()),
        pre_tokenizer: Some(BertPreTokenizer.into()),
        model,
        post_processor: Some(template),
        decoder: Some(tokenizers::decoders::wordpiece::WordPiece::default().into()),
    };
    parts.assemble(library_model)
}
