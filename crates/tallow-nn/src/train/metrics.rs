//! The numbers that say how training goes.

use std::collections::BTreeMap;
use std::fmt;

use tallow_core::internal::op;
use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Tree, eval};

use crate::checks::{are_equal, ensure, sizes};
use crate::data::Portion;

const LOSS: &str = "loss";

/// A batch's loss, and other scalars to watch. A bare loss converts to it.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Metrics {
    // It comes first, because the first tensor is the one that is differentiated.
    loss: Tensor,
    #[tree(flatten)]
    others: BTreeMap<String, Tensor>,
    terms: Option<Tensor>,
}

impl Metrics {
    /// Only the loss, which is what training lowers.
    pub fn new(loss: Tensor) -> Metrics {
        Metrics { loss, others: BTreeMap::new(), terms: None }
    }

    /// Adds a metric: a mean over the batch, so that batches can be averaged by their sizes.
    pub fn with(mut self, name: impl Into<String>, value: Tensor) -> Metrics {
        let name = name.into();
        if name == LOSS || self.others.contains_key(&name) {
            self.loss =
                Error::new(ErrorKind::InvalidInput, format!("two metrics are called `{name}`")).into();
        } else {
            self.others.insert(name, value);
        }
        self
    }

    /// Says that the metrics are means over this many terms, such as the labels that aren't padding.
    ///
    /// A data-parallel run weighs each rank's loss by it, and otherwise by the rank's number of examples.
    pub fn over(self, terms: Tensor) -> Metrics {
        Metrics { terms: Some(terms.stop_gradient()), ..self }
    }

    /// This rank's part of the whole batch's metrics, which are the sum of the ranks' parts.
    pub(super) fn weighted(self, portion: &Portion) -> Metrics {
        let share = match &self.terms {
            Some(terms) => {
                let own = terms.reshape(()).cast(DType::F32) * i32::from(portion.is_counted());
                &own / portion.group.all_sum(&own)
            }
            None => Tensor::new(portion.share() as f32),
        };
        // The mean of no terms is NaN.
        Metrics { terms: None, ..self }.map_tensors(|value| share.eq(0).select(0, value * &share))
    }

    /// The loss.
    pub fn loss(&self) -> &Tensor {
        &self.loss
    }

    /// Computes the metrics.
    pub fn read(&self) -> Result<Scores> {
        eval(self)?;
        let read = |(name, value): (String, &Tensor)| {
            let value = value.item().map_err(|error| error.context(format_args!("the metric `{name}`")))?;
            Ok((name, value))
        };
        let others = self.others.iter().map(|(name, value)| (name.clone(), value));
        [(LOSS.to_owned(), &self.loss)].into_iter().chain(others).map(read).collect::<Result<_>>().map(Scores)
    }
}

impl From<Tensor> for Metrics {
    fn from(loss: Tensor) -> Metrics {
        Metrics::new(loss)
    }
}

/// The values of [`Metrics`], for one batch or averaged over many.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores(Vec<(String, f64)>);

impl Scores {
    /// The loss.
    pub fn loss(&self) -> f64 {
        self.get(LOSS).unwrap_or(f64::NAN)
    }

    /// The metric called `name`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The loss, and then the other metrics in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().enumerate() {
            // A control character in a name would act on the terminal.
            let name = name.replace(char::is_control, " ");
            write!(f, "{}{name} {}", if index == 0 { "" } else { ", " }, brief(value))?;
        }
        Ok(())
    }
}

/// A number in about four digits.
pub(super) fn brief(value: f64) -> String {
    if value == 0.0 || (1e-2..1e4).contains(&value.abs()) {
        format!("{value:.4}")
    } else {
        format!("{value:.3e}")
    }
}

/// Means over batches, each counted by its size.
#[derive(Default)]
pub(super) struct Average {
    sums_and_counts: BTreeMap<String, (f64, usize)>,
}

impl Average {
    pub fn add(&mut self, scores: &Scores, examples: usize) {
        for (name, value) in scores.iter() {
            let (sum, count) = self.sums_and_counts.entry(name.to_string()).or_default();
            (*sum, *count) = (*sum + value * examples as f64, *count + examples);
        }
    }

    pub fn finish(self) -> Scores {
        let mean = |(name, (sum, count))| (name, sum / count as f64);
        let mut means: Vec<_> = self.sums_and_counts.into_iter().map(mean).collect();
        means.sort_by_key(|(name, _)| name != LOSS);
        Scores(means)
    }
}

/// The share of `labels` that have the highest of their `[.., classes]` logits. Negative labels are left out.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::train::accuracy;
/// let logits = Tensor::new([[2.0f32, 1.0], [0.0, -1.0], [0.0, 5.0]]);
/// assert_eq!(accuracy(&logits, &Tensor::new([0, 1, -100])).item::<f32>()?, 0.5);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn accuracy(logits: &Tensor, labels: &Tensor) -> Tensor {
    op("accuracy", || {
        let guesses = logits.argmax(-1);
        // Broadcasting would compare every guess with every label.
        let (examples, given) = (sizes(&guesses)?, sizes(labels)?);
        ensure!(
            are_equal(&examples, &given)?,
            Shape,
            "logits of shape {:?} can't have labels of {given:?}",
            logits.all_dims()
        );
        let count = |is_counted: Tensor| is_counted.cast(DType::F32).sum(..);
        Ok(count(guesses.eq(labels)) / count(labels.ge(0)).maximum(1))
    })
}
