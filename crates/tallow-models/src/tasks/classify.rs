//! A label for a whole text.

use std::fmt;
use std::sync::Arc;

use tallow_core::Result;
use tallow_io::ModelSource;

use super::labels::{Scoring, best};
use super::run;
use crate::checkpoint::Checkpoint;
use crate::encoder::{ClassificationHead, Forward};
use crate::{Encoder, EncoderConfig, Label, Tokenizer, stage};

/// Labels texts, as transformers' `text-classification` pipeline does.
#[derive(Clone)]
pub struct TextClassifier {
    encoder: Encoder,
    forward: Arc<Forward>,
    tokenizer: Tokenizer,
    labels: Vec<String>,
    max_length: usize,
}

/// One text's result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Classification {
    /// Every label of the model, best first.
    pub labels: Vec<Label>,
    /// Whether the text was too long, so that the labels are those of its start.
    pub truncated: bool,
}

impl TextClassifier {
    /// Loads a model trained for sequence classification.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let config = EncoderConfig::load(&files)?;
        config.expect_head(&files, "SequenceClassification")?;
        let checkpoint = Checkpoint::load(&files, &config)?;
        let max_length = checkpoint.max_length(None);
        let Checkpoint { encoder, weights, tokenizer } = checkpoint;
        let head = ClassificationHead::new(&config, &weights).map_err(|error| error.context(files))?;
        let (labels, body) = (config.labels(), encoder.clone());
        let scoring = Scoring::of(config.fields.problem_type.as_deref(), labels.len());
        let forward = Forward::new(move |batch| scoring.apply(head.forward(&body.forward(batch), batch)));
        Ok(Self { encoder, forward, tokenizer, labels, max_length })
    }

    /// Scores every label for each text.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Classification>> {
        let sequences = texts.iter().map(|text| self.tokenizer.encode(text.as_ref(), self.max_length));
        let forward = |batch| self.forward.call(batch);
        run(&self.encoder, sequences, forward, |tokens, scores| Classification {
            labels: best(&self.labels, scores, usize::MAX),
            truncated: tokens.truncated,
        })
    }

    /// The labels that the model knows.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }
}

impl fmt::Debug for TextClassifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextClassifier").field("labels", &self.labels).finish_non_exhaustive()
    }
}
