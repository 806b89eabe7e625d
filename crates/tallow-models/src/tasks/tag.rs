//! A label for each token, and the named entities that those labels spell.

use std::fmt;
use std::ops::Range;

use tallow_core::Result;
use tallow_io::ModelSource;
use tallow_nn::Linear;

use super::encoding::Scorer;
use crate::encoder::sub_batches;
use crate::sentence::InputSettings;
use crate::{EncoderConfig, Tokenizer, stage};

/// Labels tokens and finds entities, as transformers' `token-classification` pipeline does with its
/// `simple` aggregation.
#[derive(Clone)]
pub struct TokenClassifier {
    scorer: Scorer,
    labels: Vec<String>,
}

/// One text's result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaggedText {
    /// The text's tokens, without the special ones around it.
    pub tokens: Vec<TaggedToken>,
    /// The runs of tokens that are labelled as something other than `O`.
    pub entities: Vec<Entity>,
    /// Whether the text was too long, so that its end has no labels.
    pub truncated: bool,
}

/// A token with its most probable label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaggedToken {
    /// The label, such as `B-PER`.
    pub label: String,
    /// The label's probability.
    pub score: f32,
    /// The token's bytes in the text.
    pub range: Range<usize>,
}

/// A run of tokens of one kind.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entity {
    /// The kind, such as `PER`.
    pub label: String,
    /// The mean probability of its tokens.
    pub score: f32,
    /// The entity as the text spells it.
    pub text: String,
    /// Its bytes in the text.
    pub range: Range<usize>,
}

impl TokenClassifier {
    /// Loads a model trained for token classification.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let config = EncoderConfig::load(&files)?;
        config.expect_head(&files, "TokenClassification")?;
        let labels = config.labels();
        let scorer = Scorer::load(
            &files,
            &config,
            &InputSettings::default(),
            |config, weights| Linear::new(config.hidden_size(), labels.len(), &weights.at("classifier")),
            |head, hidden, _| head.forward(hidden).softmax(-1),
        )?;
        Ok(Self { scorer, labels })
    }

    /// Labels the tokens of each text, and groups them into entities.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<TaggedText>> {
        let located = texts.iter().map(|text| self.tokenizer().locate(text.as_ref(), self.scorer.max_length));
        let (sequences, places): (Vec<_>, Vec<_>) = located.collect::<Result<_>>()?;

        let mut sources = texts.iter().zip(places);
        let mut answers = Vec::with_capacity(texts.len());
        for sequences in sub_batches(sequences.into_iter().map(Ok)) {
            let sequences = sequences?;
            let scores = self.scorer.compute(&sequences)?;
            let mut rows = scores.chunks(self.labels.len());
            for (sequence, (text, places)) in sequences.iter().zip(&mut sources) {
                let tag = |(place, scores): (Option<_>, _)| self.tag(place?, scores);
                let tokens: Vec<_> = places.into_iter().zip(&mut rows).filter_map(tag).collect();
                let entities = group(text.as_ref(), &tokens);
                answers.push(TaggedText { tokens, entities, truncated: sequence.truncated });
            }
        }
        Ok(answers)
    }

    /// The labels that the model knows.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The model's tokenizer, which can split a long text into chunks.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.scorer.tokenizer
    }

    fn tag(&self, range: Range<usize>, scores: &[f32]) -> Option<TaggedToken> {
        let (label, &score) = self.labels.iter().zip(scores).min_by(|a, b| b.1.total_cmp(a.1))?;
        Some(TaggedToken { label: label.clone(), score, range })
    }
}

/// An entity runs on while its tokens keep their kind and none is marked as a beginning.
fn group(text: &str, tokens: &[TaggedToken]) -> Vec<Entity> {
    fn kind(token: &TaggedToken) -> &str {
        ["B-", "I-"].iter().find_map(|mark| token.label.strip_prefix(mark)).unwrap_or(&token.label)
    }

    let runs = tokens.chunk_by(|last, next| kind(last) == kind(next) && !next.label.starts_with("B-"));
    let entity = |run: &[TaggedToken]| {
        let range = run[0].range.start..run[run.len() - 1].range.end;
        Entity {
            label: kind(&run[0]).to_owned(),
            score: run.iter().map(|token| token.score).sum::<f32>() / run.len() as f32,
            text: text.get(range.clone()).unwrap_or_default().to_owned(),
            range,
        }
    };
    runs.filter(|run| kind(&run[0]) != "O").map(entity).collect()
}

impl fmt::Debug for TokenClassifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenClassifier").field("labels", &self.labels).finish_non_exhaustive()
    }
}
