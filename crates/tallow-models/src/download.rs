//! Fetching a model ahead of its use.

use tallow_core::Result;
use tallow_io::{ModelFiles, ModelSource};

use crate::sentence::fetch_sentence_files;
use crate::tokenizer::TokenizerFiles;

/// Fetches the files that the tasks read from a model, at the newest commit of its revision.
///
/// The model then loads without a network. [`ModelFiles::copy_to`] makes a folder of it.
pub fn download(source: impl Into<ModelSource>) -> Result<ModelFiles> {
    source.into().update(|files| {
        files.get("config.json")?;
        fetch_sentence_files(files)?;
        TokenizerFiles::open(files)?;
        // Unused here, but transformers reads it if it is given the folder.
        files.find("special_tokens_map.json")?;
        files.tensors("").map(drop)
    })
}
