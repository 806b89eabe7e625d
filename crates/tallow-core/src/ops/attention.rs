//! Scaled dot-product attention, and the rotation that tells it of positions.

use crate::error::ensure;
use crate::primitive::{Attention, Fused};
use crate::tensor::op;
use crate::{DType, Result, Tensor};

/// The options of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    scale: Option<f64>,
    causal: bool,
    mask: Option<Tensor>,
    segments: Option<Tensor>,
}

impl AttentionOptions {
    /// Every query sees every key, and scores are scaled by `1 / sqrt(depth)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by `scale` instead.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Hides later keys. With fewer queries than keys, the queries are the last positions, as they are
    /// after a cache.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`. A boolean one is true for the keys that a
    /// query sees; a float one is added to the scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Treats the positions as several sequences laid end to end, which don't see each other. The integer
    /// `boundaries` ascend from 0 to the number of positions. This batches without padding.
    pub fn segments(self, boundaries: &Tensor) -> Self {
        Self { segments: Some(boundaries.clone()), ..self }
    }
}

impl Tensor {
    /// `softmax(self · keysᵀ * scale + mask) · values`, without ever storing the scores.
    ///
    /// All three are `[batch, heads, positions, depth]`. Keys and values may have fewer heads, each shared
    /// by a group of neighbouring query heads. A query that sees no key gives zeros.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::ones([1, 8, 5, 16], DType::F32);
    /// let mixed = x.attention(&x, &x, &AttentionOptions::new().causal(true));
    /// assert_eq!(mixed.shape()?, [1, 8, 5, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn attention(&self, keys: &Tensor, values: &Tensor, options: &AttentionOptions) -> Tensor {
        op("attention", || {
            for (input, role) in [(self, "queries"), (keys, "keys"), (values, "values")] {
                let shape = input.sizes()?;
                ensure!(
                    shape.len() == 4,
                    Shape,
                    "the {role} {shape} aren't [batch, heads, positions, depth]"
                );
            }
            let dtype = self.dtype().promote(keys.dtype()).promote(values.dtype()).or_f32();
            let scores = self.sizes()?.with(3, keys.dim(2));
            let mut inputs = vec![self.cast(dtype), keys.readable_as(dtype), values.readable_as(dtype)];
            if let Some(mask) = &options.mask {
                inputs.push(additive(mask, dtype.widened())?.broadcast_to(scores));
            }
            inputs.extend(options.segments.clone());
            let attention = Attention {
                scale: options
                    .scale
                    .map_or_else(|| self.dim(3).get().map(|depth| (depth.max(1) as f64).powf(-0.5)), Ok)?,
                causal: options.causal,
                has_bias: options.mask.is_some(),
                has_segments: options.segments.is_some(),
            };
            Fused::Attention(attention).of(&inputs.iter().collect::<Vec<_>>())
        })
    }

    /// Turns pairs of features on the last axis by angles with these cosines and sines, which broadcast to
    /// `[.., depth / 2]`. A pair is two neighbours if `interleaved`, and else a feature from each half.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let turned = Tensor::new([1.0f32, 2.0]).rotate_pairs(&Tensor::new(0.0f32), &Tensor::new(1.0f32), false);
    /// assert_eq!(turned.to_vec::<f32>()?, [-2.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn rotate_pairs(&self, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Tensor {
        op("rotate_pairs", || {
            let (shape, last, dtype) = (self.sizes()?, self.axis(-1)?, self.dtype().or_f32());
            let pairs = shape.with(last, shape[last] / 2);
            let [cos, sin] = [cos, sin].map(|part| part.cast(dtype.widened()).broadcast_to(pairs.clone()));
            Fused::Rotate { interleaved }.of(&[&self.cast(dtype), &cos, &sin])
        })
    }
}

fn additive(mask: &Tensor, dtype: DType) -> Result<Tensor> {
    let given = mask.spec()?.dtype;
    // A tokenizer's mask of ones and zeros would silently be added to the scores.
    ensure!(!given.is_integer(), DType, "the mask must be bool or float, not {given}");
    Ok(if given == DType::Bool { mask.select(0, f64::NEG_INFINITY) } else { mask.clone() }.cast(dtype))
}
