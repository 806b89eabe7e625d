//! From a classifier's logits to its labels, best first.

use tallow_core::Tensor;

/// A label, and how well it fits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Label {
    /// The label's name in the model's configuration.
    pub name: String,
    /// A probability, or for a regression model its output.
    pub score: f32,
}

/// How logits become scores.
#[derive(Clone, Copy)]
pub(super) enum Scoring {
    Softmax,
    Sigmoid,
    Raw,
}

impl Scoring {
    /// What transformers' pipelines choose for a configuration's `problem_type`.
    pub fn of(problem_type: Option<&str>, classes: usize) -> Self {
        match problem_type {
            Some("regression") => Self::Raw,
            Some("multi_label_classification") => Self::Sigmoid,
            _ if classes == 1 => Self::Sigmoid,
            _ => Self::Softmax,
        }
    }

    pub fn apply(self, logits: Tensor) -> Tensor {
        match self {
            Self::Softmax => logits.softmax(-1),
            Self::Sigmoid => logits.sigmoid(),
            Self::Raw => logits,
        }
    }
}

/// The `top` labels. Equal scores keep their order.
pub(super) fn best(names: &[String], scores: &[f32], top: usize) -> Vec<Label> {
    let mut ranked: Vec<_> = names.iter().zip(scores).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(a.1));
    ranked.into_iter().take(top).map(|(name, &score)| Label { name: name.clone(), score }).collect()
}
