//! Fetching a model ahead of its use.

use tallow_core::Result;
use tallow_io::{ModelFiles, ModelSource};

use crate::checkpoint::find_gguf;
use crate::sentence::fetch_sentence_files;

/// The small files that a model may have beside its configuration, for Tallow or for transformers.
const SETTINGS: &[&str] = &[
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
];

/// What stands in for `tokenizer.json` in older models.
const VOCABULARIES: &[&str] =
    &["vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "added_tokens.json"];

/// Fetches the files that the tasks read from a model or an adapter, at the newest commit of its revision.
///
/// The model then loads without a network. [`ModelFiles::copy_to`] makes a folder of it.
pub fn download(source: impl Into<ModelSource>) -> Result<ModelFiles> {
    source.into().update(|files| {
        if find_gguf(files)?.is_some() {
            return Ok(());
        }
        if files.find("config.json")?.is_none() && files.find("adapter_config.json")?.is_some() {
            return files.get("adapter_model.safetensors").map(drop);
        }
        files.get("config.json")?;
        fetch_sentence_files(files)?;
        let vocabularies = if files.find("tokenizer.json")?.is_some() { &[] } else { VOCABULARIES };
        vocabularies.iter().chain(SETTINGS).try_for_each(|name| files.find(name).map(drop))?;
        files.tensors("").map(drop)
    })
}
