//! Texts to vectors.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tallow_core::Result;
use tallow_io::{ModelFiles, ModelSource};

use super::encoding::{Checkpoint, run};
use crate::encoder::Forward;
use crate::save::write_folder;
use crate::sentence::{Head, InputSettings, ModelSettings, ModuleList};
use crate::{Chunk, EncoderConfig, Prompt, SentenceEncoder, TokenBatch, Tokenizer, Tokens, stage};

/// Turns texts into vectors, as sentence-transformers does.
///
/// ```
/// # use tallow_models::Embedder;
/// let embedder = Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let embeddings = embedder.embed(&["a cat", "a dog"])?;
/// assert_eq!(embeddings[0].vector.len(), 384);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Embedder {
    model: SentenceEncoder,
    forward: Arc<Forward>,
    tokenizer: Tokenizer,
    settings: ModelSettings,
    input: InputSettings,
    max_length: usize,
    /// What a saved model is a copy of.
    files: Arc<ModelFiles>,
}

/// The embedding of one text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TextEmbedding {
    /// The values.
    pub vector: Vec<f32>,
    /// How many tokens the model saw, the prompt's and special ones included.
    pub tokens: usize,
    /// Whether the text was too long, so that the vector stands for its start alone.
    pub truncated: bool,
}

impl Embedder {
    /// A small, fast model for English.
    pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// Loads a sentence-transformers model. A plain encoder gets mean pooling.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let config = EncoderConfig::load(&files)?;
        let modules = ModuleList::load(&files)?;
        let (settings, input) = match modules {
            Some(_) => (ModelSettings::load(&files)?, InputSettings::load(&files)?),
            None => Default::default(),
        };
        let head = Head::load(&files, modules.as_ref(), config.hidden_size(), settings.truncate_dim)?;
        let Checkpoint { encoder, tokenizer, max_length, .. } = Checkpoint::load(&files, &config, &input)?;
        let model = SentenceEncoder { encoder, head };
        Ok(Self {
            forward: forward_of(model.clone()),
            model,
            tokenizer,
            settings,
            input,
            max_length,
            files: files.into(),
        })
    }

    /// Embeds each text, with the model's default prompt if it has one.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<TextEmbedding>> {
        self.embed_with(texts, &Prompt::Default)
    }

    /// Embeds each text with `prompt` before it.
    pub fn embed_with(&self, texts: &[impl AsRef<str>], prompt: &Prompt) -> Result<Vec<TextEmbedding>> {
        self.embed_each(&mut texts.iter().map(AsRef::as_ref), prompt)
    }

    /// Splits a long document into chunks that are embedded whole, `prompt` included.
    ///
    /// Neighbours share up to `overlap` tokens.
    pub fn chunks<'a>(&self, document: &'a str, overlap: usize, prompt: &Prompt) -> Result<Vec<Chunk<'a>>> {
        let room = self.tokenizer.room(self.max_length(prompt), false)?;
        self.tokenizer.chunks_after(self.prompt_text(prompt)?, document, room, overlap)
    }

    /// The number of values in an embedding.
    pub fn dimension(&self) -> usize {
        self.model.head.dimension()
    }

    /// The number of tokens at which a text is cut. A few models set their own for queries or documents.
    pub fn max_length(&self, prompt: &Prompt) -> usize {
        let own = match prompt {
            Prompt::Query => self.input.query_length,
            Prompt::Document => self.input.document_length,
            _ => None,
        };
        own.map_or(self.max_length, |length| length.min(self.model.encoder.max_length()))
    }

    /// The text that `prompt` stands for with this model; empty if there is none.
    pub fn prompt_text<'a>(&'a self, prompt: &'a Prompt) -> Result<&'a str> {
        self.settings.prompt(prompt)
    }

    /// The model's tensors and their forward pass.
    pub fn model(&self) -> &SentenceEncoder {
        &self.model
    }

    /// This embedder with other tensors, such as those that training made of [`model`](Self::model).
    #[must_use]
    pub fn with_model(self, model: SentenceEncoder) -> Self {
        Self { forward: forward_of(model.clone()), model, ..self }
    }

    /// The texts as one input of [`SentenceEncoder::forward`], tokenized as [`embed_with`](Self::embed_with) does.
    pub fn batch(&self, texts: &[impl AsRef<str>], prompt: &Prompt) -> Result<TokenBatch> {
        let (sequences, prompt_tokens) = self.tokenize(texts.iter().map(AsRef::as_ref), prompt)?;
        Ok(self.model.encoder.batch(&sequences.collect::<Result<Vec<_>>>()?)?.after_prompt(prompt_tokens))
    }

    /// Saves the model as a folder that [`load`](Self::load) and sentence-transformers read.
    ///
    /// `folder` must be new or empty, and appears whole or not at all.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        write_folder(folder.as_ref(), |draft| {
            self.files.copy_to(draft)?;
            self.model.update_weights_in(draft)
        })
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    fn embed_each(
        &self,
        texts: &mut dyn Iterator<Item = &str>,
        prompt: &Prompt,
    ) -> Result<Vec<TextEmbedding>> {
        let (sequences, prompt_tokens) = self.tokenize(texts, prompt)?;
        let forward = |batch: TokenBatch| self.forward.call(batch.after_prompt(prompt_tokens));
        run(&self.model.encoder, sequences, forward, |Tokens { ids, truncated, .. }, vector| TextEmbedding {
            vector: vector.to_vec(),
            tokens: ids.len(),
            truncated: *truncated,
        })
    }

    /// The tokens of each text with `prompt` before it, and how many of them are the prompt's.
    fn tokenize<'a, 'text>(
        &'a self,
        texts: impl Iterator<Item = &'text str>,
        prompt: &'a Prompt,
    ) -> Result<(impl Iterator<Item = Result<Tokens>>, usize)> {
        let max_length = self.max_length(prompt);
        let prompt = self.prompt_text(prompt)?;
        // The prompt's tokens count with the special token before them, but not the one after.
        let prompt_tokens = match prompt {
            "" => 0,
            _ => self.tokenizer.encode(prompt, max_length)?.ids.len().saturating_sub(1),
        };
        Ok((
            texts.map(move |text| self.tokenizer.encode(&[prompt, text].concat(), max_length)),
            prompt_tokens,
        ))
    }
}

fn forward_of(model: SentenceEncoder) -> Arc<Forward> {
    Forward::new(move |batch| model.forward(batch))
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder")
            .field("dimension", &self.dimension())
            .field("max_length", &self.max_length)
            .finish_non_exhaustive()
    }
}
