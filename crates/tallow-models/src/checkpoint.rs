//! Loading what every text task needs: an encoder, its other weights and its tokenizer.

use std::{panic, thread};

use tallow_core::{DType, Result};
use tallow_io::ModelFiles;
use tallow_nn::Weights;

use crate::tokenizer::TokenizerFiles;
use crate::{Encoder, EncoderConfig, Tokenizer};

pub(crate) struct Checkpoint {
    pub encoder: Encoder,
    /// All of the file's weights, a task's head included.
    pub weights: Weights,
    pub tokenizer: Tokenizer,
}

impl Checkpoint {
    /// Call this after reading a task's settings. The weights are then the last file to arrive, so
    /// a cache that has them is complete.
    pub fn load(files: &ModelFiles, config: &EncoderConfig) -> Result<Self> {
        let tokenizer_files = TokenizerFiles::open(files)?;
        let weights = load_weights(files, "")?;
        thread::scope(|scope| {
            let parsing = thread::Builder::new().spawn_scoped(scope, || tokenizer_files.parse())?;
            let encoder = Encoder::new(config, &config.encoder_weights(&weights));
            let tokenizer = parsing.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
            let encoder = encoder.map_err(|error| error.context(files))?;
            Ok(Self { encoder, weights, tokenizer })
        })
    }

    /// The most tokens in a sequence: `wanted` or else the tokenizer's limit, within the encoder's.
    pub fn max_length(&self, wanted: Option<usize>) -> usize {
        wanted.or(self.tokenizer.max_length()).unwrap_or(usize::MAX).min(self.encoder.max_length())
    }
}

/// The weights in `folder` of the model, as f32.
pub(crate) fn load_weights(files: &ModelFiles, folder: &str) -> Result<Weights> {
    Ok(Weights::new(files.tensors(folder)?).with_dtype(DType::F32))
}
