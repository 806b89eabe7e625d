//! The head that gives a whole sequence its logits.

use tallow_core::{Result, Tensor, Tree};
use tallow_nn::{Linear, Weights};

use super::TokenBatch;
use super::config::{EncoderConfig, Family};
use crate::activation::Activation;

#[derive(Tree, Clone)]
pub(crate) struct ClassificationHead {
    dense: Linear,
    #[tree(static)]
    activation: Activation,
    output: Linear,
}

impl ClassificationHead {
    pub fn new(config: &EncoderConfig, w: &Weights) -> Result<Self> {
        let (dense, activation, output) = match config.family {
            Family::Bert | Family::Jina => ("bert.pooler.dense", Activation::Tanh, "classifier"),
            Family::DistilBert => ("pre_classifier", Activation::Relu, "classifier"),
            Family::Roberta | Family::MpNet => ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
        };
        let hidden = config.hidden_size();
        Ok(Self {
            dense: Linear::new(hidden, hidden, &w.at(dense))?,
            activation,
            output: Linear::new(hidden, config.labels().len(), &w.at(output))?,
        })
    }

    /// The logits, `[sequences, labels]`, from the hidden state of each sequence's first token.
    pub fn forward(&self, hidden: &Tensor, batch: &TokenBatch) -> Tensor {
        let first = hidden.take(&batch.spans().0, 0);
        self.output.forward(&self.activation.apply(&self.dense.forward(&first)))
    }
}
