//! What a language model's files say about the use of its tokens.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tallow_core::Result;
use tallow_io::ModelFiles;

use crate::json;

#[derive(Clone, Default)]
pub(super) struct Roles {
    /// Special tokens by transformers' names for them, such as `bos_token`.
    pub named: BTreeMap<String, String>,
    /// The tokens that end a generated text, beside `eos_token`.
    pub ends: Vec<u32>,
    /// Chat templates by name.
    pub templates: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a chat_template that is a string, or a list of names and templates")]
enum Templates {
    One(String),
    Several(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    chat_template: Option<Templates>,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an eos_token_id that is a token id or a list of them")]
enum Ids {
    One(i64),
    Several(Vec<i64>),
}

/// `generation_config.json` or `config.json`.
#[derive(Default, Deserialize)]
struct ModelConfig {
    eos_token_id: Option<Ids>,
    text_config: Option<Box<ModelConfig>>,
}

impl ModelConfig {
    fn ends(self) -> Option<Vec<i64>> {
        match self.eos_token_id {
            Some(Ids::One(id)) => Some(vec![id]),
            Some(Ids::Several(ids)) => Some(ids),
            None => self.text_config?.ends(),
        }
    }
}

impl Roles {
    pub const DEFAULT_TEMPLATE: &str = "default";
    pub const TOOL_TEMPLATE: &str = "tool_use";

    pub fn read(files: &ModelFiles) -> Result<Self> {
        let config: TokenizerConfig = json::parse_or_default(files, "tokenizer_config.json")?;
        let older: BTreeMap<String, Value> = json::parse_or_default(files, "special_tokens_map.json")?;
        let named = older.into_iter().chain(config.other).filter_map(|(name, token)| {
            let text = token.as_str().or(token["content"].as_str())?;
            name.ends_with("_token").then(|| (name, text.to_owned()))
        });

        let ends_in = |name| json::parse_or_default(files, name).map(ModelConfig::ends);
        let ends = match ends_in("generation_config.json")? {
            Some(ends) => ends,
            None => ends_in("config.json")?.unwrap_or_default(),
        };
        // Some models write -1 for none.
        let ends = ends.into_iter().filter_map(|id| id.try_into().ok()).collect();
        Ok(Self { named: named.collect(), ends, templates: read_templates(files, config.chat_template)? })
    }
}

/// Files of their own come before the templates in `tokenizer_config.json`.
fn read_templates(files: &ModelFiles, configured: Option<Templates>) -> Result<BTreeMap<String, String>> {
    let text = |name| files.find(name)?.map(|file| file.text().map(str::to_owned)).transpose();
    let mut templates = BTreeMap::new();
    if let Some(template) = text("chat_template.jinja")? {
        templates.insert(Roles::DEFAULT_TEMPLATE.into(), template);
        let tools = text("additional_chat_templates/tool_use.jinja")?;
        templates.extend(tools.map(|template| (Roles::TOOL_TEMPLATE.into(), template)));
        return Ok(templates);
    }
    match configured {
        Some(Templates::One(template)) => templates.extend([(Roles::DEFAULT_TEMPLATE.into(), template)]),
        Some(Templates::Several(list)) => {
            templates.extend(list.into_iter().map(|one| (one.name, one.template)))
        }
        None => {}
    }
    Ok(templates)
}
