//! What the tasks on a text encoder share: loading it, and running any number of sequences through it.

use std::sync::Arc;

use tallow_core::{Result, Tensor};
use tallow_io::ModelFiles;
use tallow_nn::Weights;

use super::finite_values;
use crate::checkpoint::load_weights;
use crate::encoder::{Forward, sub_batches};
use crate::sentence::InputSettings;
use crate::tokenizer::TokenizerFiles;
use crate::{Encoder, EncoderConfig, TokenBatch, Tokenizer, Tokens, stage};

pub(super) struct Checkpoint {
    pub encoder: Encoder,
    /// All of the file's weights, a task's head included.
    weights: Weights,
    pub tokenizer: Tokenizer,
    /// The most tokens in a sequence.
    pub max_length: usize,
}

impl Checkpoint {
    /// Call this after reading a task's settings. The weights are then the last file to arrive, so
    /// a cache that has them is complete.
    pub fn load(files: &ModelFiles, config: &EncoderConfig, input: &InputSettings) -> Result<Self> {
        let mut tokenizer = TokenizerFiles::open(files)?.parse()?;
        if input.do_lower_case {
            tokenizer.lowercase()?;
        }
        let weights = load_weights(files, "")?;
        let encoder =
            Encoder::new(config, &config.encoder_weights(&weights)).map_err(|error| error.context(files))?;
        let wanted = input.max_seq_length.or(tokenizer.max_length()).unwrap_or(usize::MAX);
        Ok(Self { max_length: wanted.min(encoder.max_length()), encoder, weights, tokenizer })
    }
}

/// An encoder under a head that lies in the same file.
#[derive(Clone)]
pub(super) struct Scorer {
    pub encoder: Encoder,
    forward: Arc<Forward>,
    pub tokenizer: Tokenizer,
    pub max_length: usize,
}

impl Scorer {
    /// `score` applies the head that `build` makes to a batch's hidden states.
    pub fn load<Head: Send + Sync + 'static>(
        files: &ModelFiles,
        config: &EncoderConfig,
        input: &InputSettings,
        build: impl FnOnce(&EncoderConfig, &Weights) -> Result<Head>,
        score: impl Fn(&Head, &Tensor, &TokenBatch) -> Tensor + Send + Sync + 'static,
    ) -> Result<Self> {
        let Checkpoint { encoder, weights, tokenizer, max_length } = Checkpoint::load(files, config, input)?;
        let (head, body) = (build(config, &weights).map_err(|error| error.context(files))?, encoder.clone());
        let forward = Forward::new(move |batch| score(&head, &body.forward(batch), batch));
        Ok(Self { encoder, forward, tokenizer, max_length })
    }

    /// See [`run`].
    pub fn run<T>(
        &self,
        sequences: impl Iterator<Item = Result<Tokens>>,
        answer: impl FnMut(&Tokens, &[f32]) -> T,
    ) -> Result<Vec<T>> {
        run(&self.encoder, sequences, |batch| self.forward.call(batch), answer)
    }

    /// The scores of one batch.
    pub fn compute(&self, sequences: &[Tokens]) -> Result<Vec<f32>> {
        compute(&self.encoder, sequences, |batch| self.forward.call(batch))
    }
}

/// Runs `forward` over any number of sequences, and gives `answer` each one with its part of the output.
///
/// The output has a row for each sequence.
pub(super) fn run<T>(
    encoder: &Encoder,
    sequences: impl Iterator<Item = Result<Tokens>>,
    forward: impl Fn(TokenBatch) -> Result<Tensor>,
    mut answer: impl FnMut(&Tokens, &[f32]) -> T,
) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    for sequences in sub_batches(sequences) {
        let sequences = sequences?;
        let values = compute(encoder, &sequences, &forward)?;
        let rows = values.chunks(values.len() / sequences.len());
        answers.extend(sequences.iter().zip(rows).map(|(tokens, row)| answer(tokens, row)));
    }
    Ok(answers)
}

fn compute(
    encoder: &Encoder,
    sequences: &[Tokens],
    forward: impl Fn(TokenBatch) -> Result<Tensor>,
) -> Result<Vec<f32>> {
    let _span = stage!("forward");
    finite_values(&forward(encoder.batch(sequences)?)?)
}
