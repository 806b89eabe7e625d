//! A label for a whole text.

use std::fmt;

use tallow_core::Result;
use tallow_io::ModelSource;

use super::encoding::Scorer;
use super::labels::{Scoring, best};
use crate::encoder::ClassificationHead;
use crate::sentence::InputSettings;
use crate::{EncoderConfig, Label, stage};

/// Labels texts, as transformers' `text-classification` pipeline does.
#[derive(Clone)]
pub struct TextClassifier {
    scorer: Scorer,
    labels: Vec<String>,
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
        let (labels, input) = (config.labels(), InputSettings::default());
        let scoring = Scoring::of(config.fields.problem_type.as_deref(), labels.len());
        let scorer =
            Scorer::load(&files, &config, &input, ClassificationHead::new, move |head, hidden, batch| {
                scoring.apply(head.forward(hidden, batch))
            })?;
        Ok(Self { scorer, labels })
    }

    /// Scores every label for each text.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Classification>> {
        let Scorer { tokenizer, max_length, .. } = &self.scorer;
        let sequences = texts.iter().map(|text| tokenizer.encode(text.as_ref(), *max_length));
        self.scorer.run(sequences, |tokens, scores| Classification {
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
