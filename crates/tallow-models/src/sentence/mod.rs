//! What sentence-transformers adds to an encoder: pooling, further modules, prompts and limits.

mod modules;
mod pooling;
mod settings;

use tallow_core::{Result, Tensor, Tree};
use tallow_io::ModelFiles;

pub(crate) use modules::{Head, ModuleList};
pub use settings::Prompt;
pub(crate) use settings::{InputSettings, ModelSettings};

use crate::{Encoder, TokenBatch};

/// The tensors of an [`Embedder`](crate::Embedder): an encoder, and what makes one vector of its output.
#[derive(Tree, Clone)]
#[non_exhaustive]
pub struct SentenceEncoder {
    /// The transformer.
    pub encoder: Encoder,
    pub(crate) head: Head,
}

impl SentenceEncoder {
    /// The embeddings, `[sequences, dimension]`.
    ///
    /// Each sequence's first `prompt_tokens` are left out of the pooling, if the model asks for that.
    pub fn forward(&self, batch: &TokenBatch, prompt_tokens: usize) -> Tensor {
        self.head.forward(&self.encoder.forward(batch), batch, prompt_tokens)
    }
}

/// Fetches the files that this module reads, whatever their content asks for.
pub(crate) fn fetch_sentence_files(files: &ModelFiles) -> Result<()> {
    let Some(modules) = ModuleList::load(files)? else { return Ok(()) };
    files.find(ModelSettings::FILE)?;
    InputSettings::file(files)?;
    modules.fetch(files)
}
