//! The step of a tokenizer that turns one word into tokens.
//!
//! The library's byte-pair model allocates every token twice and every merge once, which comes to hundreds of
//! megabytes for the largest vocabularies, and it can't merge by SentencePiece's scores. So those two are ours.

mod json;
mod pairs;
mod vocabulary;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::BpeTrainer;
use tokenizers::{ModelWrapper, Result, Token};

pub(super) use pairs::{Order, PairModel, byte_of_token};
pub(super) use vocabulary::Vocabulary;

#[derive(Clone)]
pub(super) enum Model {
    Pairs(PairModel),
    Library(ModelWrapper),
}

impl Model {
    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        match self {
            Self::Pairs(model) => model.vocabulary.id_limit(),
            Self::Library(model) => tokenizers::Model::get_vocab_size(model),
        }
    }
}

impl tokenizers::Model for Model {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        match self {
            Self::Pairs(model) => Ok(model.tokenize(word)),
            Self::Library(model) => model.tokenize(word),
        }
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Pairs(model) => model.vocabulary.id(token),
            Self::Library(model) => model.token_to_id(token),
        }
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::Pairs(model) => model.vocabulary.token(id).map(str::to_owned),
            Self::Library(model) => model.id_to_token(id),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        (0..self.id_limit() as u32).filter_map(|id| Some((self.id_to_token(id)?, id))).collect()
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::Pairs(model) => model.vocabulary.len(),
            Self::Library(model) => model.get_vocab_size(),
        }
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("a tokenizer is saved by copying its files".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        BpeTrainer::default().into()
    }
}
