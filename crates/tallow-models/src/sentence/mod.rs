//! What sentence-transformers adds to an encoder: pooling, further modules, prompts and limits.

mod modules;
mod pooling;
mod settings;

use std::path::Path;

use tallow_core::{LayerPath, Result, Tensor, Tree};
use tallow_io::{ModelFiles, ModelSource};
use tallow_nn::Weights;

pub(crate) use modules::{Head, ModuleList};
pub use settings::Prompt;
pub(crate) use settings::{InputSettings, ModelSettings};

use crate::save::{replace_weights, updated};
use crate::{Encoder, TokenBatch};

/// The tensors of an [`Embedder`](crate::Embedder): an encoder, and what makes one vector of its output.
#[derive(Tree, Clone)]
#[non_exhaustive]
pub struct SentenceEncoder {
    /// The transformer.
    #[tree(flatten)]
    pub encoder: Encoder,
    pub(crate) head: Head,
}

impl SentenceEncoder {
    /// The embeddings, `[sequences, dimension]`, as a graph that can be differentiated.
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        self.head.forward(&self.encoder.forward(batch), batch)
    }

    /// Writes these tensors over the weights in `draft`, which is a copy of the model's files.
    pub(crate) fn update_weights_in(&self, draft: &Path) -> Result<()> {
        let copy = ModelSource::folder(draft).open()?;
        let stored = copy.tensors("")?;
        let prefix = self.encoder.config().encoder_weights(&Weights::new(stored.clone())).path();
        replace_weights(draft, &updated(stored, &prefix, self.encoder.named_tensors())?)?;
        self.head.tensors_by_folder().try_for_each(|(folder, tensors)| {
            replace_weights(
                &draft.join(folder),
                &updated(copy.tensors(folder)?, &LayerPath::default(), tensors)?,
            )
        })
    }
}

/// Fetches the files that this module reads, whatever their content asks for.
pub(crate) fn fetch_sentence_files(files: &ModelFiles) -> Result<()> {
    let Some(modules) = ModuleList::load(files)? else { return Ok(()) };
    files.find(ModelSettings::FILE)?;
    InputSettings::file(files)?;
    modules.fetch(files)
}
