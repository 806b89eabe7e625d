//! Losses that compare scores or embeddings with each other.

use tallow_core::Tensor;

use super::{Reduction, loss};

/// The cosine between vectors along the last axis, as in MLX. Negate it to draw the vectors together.
#[track_caller]
pub fn cosine_similarity_loss(first: &Tensor, second: &Tensor, reduction: Reduction) -> Tensor {
    loss("cosine_similarity_loss", [first, second], reduction, |[a, b]| {
        Ok((a.normalize(-1) * b.normalize(-1)).sum(-1))
    })
}

/// `max(margin - target * (first - second), 0)`: a target of 1 wants `first` higher, and -1 `second`.
#[track_caller]
pub fn margin_ranking_loss(
    first: &Tensor,
    second: &Tensor,
    targets: &Tensor,
    margin: f64,
    reduction: Reduction,
) -> Tensor {
    loss("margin_ranking_loss", [first, second, targets], reduction, |[a, b, target]| {
        Ok((margin - target * (a - b)).relu())
    })
}

/// How far each anchor is from being `margin` nearer to its positive than to its negative, by Euclidean
/// distance along the last axis.
#[track_caller]
pub fn triplet_loss(
    anchors: &Tensor,
    positives: &Tensor,
    negatives: &Tensor,
    margin: f64,
    reduction: Reduction,
) -> Tensor {
    loss("triplet_loss", [anchors, positives, negatives], reduction, |[anchor, positive, negative]| {
        // PyTorch's 1e-6 moves equal vectors off the root's infinite slope, and the floor guards the rest.
        let distance = |other: Tensor| (&anchor - other + 1e-6).square().sum(-1).maximum(1e-30).sqrt();
        Ok((distance(positive) - distance(negative) + margin).relu())
    })
}
