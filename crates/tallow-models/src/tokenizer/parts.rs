//! The steps that a tokenizer is put together from.

use serde::Deserialize;
use tokenizers::{
    AddedToken, DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, TokenizerImpl,
};

use super::model::Model;

pub(super) type Pipeline =
    TokenizerImpl<Model, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

/// The fields of `tokenizer.json`, less its padding and truncation: those record how the tokenizer was last
/// called, not what the model takes.
#[derive(Deserialize)]
pub(super) struct Parts<M> {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub model: M,
    pub post_processor: Option<PostProcessorWrapper>,
    pub decoder: Option<DecoderWrapper>,
}

impl<M> Parts<M> {
    /// A model with no steps around it.
    pub fn of(model: M) -> Self {
        let added_tokens = Vec::new();
        Self {
            added_tokens,
            normalizer: None,
            pre_tokenizer: None,
            model,
            post_processor: None,
            decoder: None,
        }
    }

    pub fn assemble(self, wrap: impl FnOnce(M) -> Model) -> tokenizers::Result<Pipeline> {
        let mut pipeline = Pipeline::new(wrap(self.model));
        pipeline
            .with_normalizer(self.normalizer)?
            .with_pre_tokenizer(self.pre_tokenizer)
            .with_post_processor(self.post_processor)
            .with_decoder(self.decoder)
            .add_tokens(self.added_tokens)?;
        Ok(pipeline)
    }
}
