//! The norm of each family.

use tallow_core::{DType, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Init, LayerNorm, RmsNorm, Weights};

use super::DecoderConfig;
use super::family::Family;

#[derive(Tree, Clone)]
pub(super) enum Norm {
    Layer(LayerNorm),
    Rms(RmsNorm),
    /// Gemma's RMS norm, which scales by `1 + weight`.
    RmsFromOne {
        weight: Tensor,
        #[tree(static)]
        epsilon: f64,
        path: LayerPath,
    },
}

impl Norm {
    pub fn new(config: &DecoderConfig, width: usize, weights: &Weights) -> Result<Self> {
        let (weights, epsilon) = (weights.clone().with_dtype(DType::F32), config.epsilon);
        Ok(match config.family {
            Family::Gpt2 => Self::Layer(LayerNorm::new(width, epsilon, &weights)?),
            Family::Gemma2 | Family::Gemma3 => {
                let weight = weights.get_or_init("weight", [width], Init::Constant(0.0))?;
                Self::RmsFromOne { weight, epsilon, path: weights.path() }
            }
            _ => Self::Rms(RmsNorm::new(width, epsilon, &weights)?),
        })
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        match self {
            Self::Layer(norm) => norm.forward(x),
            Self::Rms(norm) => norm.forward(x),
            Self::RmsFromOne { weight, epsilon, path } => {
                let _span = layer_span!("rms_norm", path);
                x.rms_norm(Some(&(weight + 1)), *epsilon)
            }
        }
    }
}

/// `x` after a norm that only some families have.
pub(super) fn normalised(norm: Option<&Norm>, x: Tensor) -> Tensor {
    norm.into_iter().fold(x, |x, norm| norm.forward(&x))
}
