//! Loading what every text task needs: an encoder, its other weights and its tokenizer.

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
        let tokenizer = TokenizerFiles::open(files)?.parse()?;
        let weights = load_weights(files, "")?;
        let encoder = Encoder::new(config, &config.encoder_weights(&weights));
        Ok(Self { encoder: encoder.map_err(|error| error.context(files))?, weights, tokenizer })
    }

    /// The most tokens in a sequence: `wanted` or else the tokenizer's limit, within the encoder's.
    pub fn max_length(&self, wanted: Option<usize>) -> usize {
        wanted.or(self.tokenizer.max_length()).unwrap_or(usize::MAX).min(self.encoder.max_length())
    }
}

/// The weights in `folder` of the model, as f32 on its device.
pub(crate) fn load_weights(files: &ModelFiles, folder: &str) -> Result<Weights> {
    Ok(Weights::new(files.tensors(folder)?).with_dtype(DType::F32).with_device(files.device()))
}
