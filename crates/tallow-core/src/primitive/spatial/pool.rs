//! Pooling and its transposes.

use super::{Slide, Spatial};
use crate::primitive::rules::not_linear;
use crate::primitive::{Batch, Rules, Tangents, Transposition};
use crate::shape::{Shape, Spec};
use crate::{DType, Result, Tensor};

/// A window's winner is its last NaN, or else its first largest element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pooling {
    /// The last input's element at each winner of the first. With one input, that is the maximum.
    Max,
    /// Each winner's position among its channel's elements.
    ArgMax,
    /// Adds each element of the second input to its window's winner in the first.
    MaxBackward,
    Sum,
    /// Adds each element to its whole window.
    SumBackward,
}

/// Works on windows of each channel, none of them empty.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pool {
    pub pooling: Pooling,
    pub slides: Vec<Slide>,
    /// Whether window `o` is instead all that `o * input / output..(o + 1) * input / output` touches.
    pub is_adaptive: bool,
}

impl Pool {
    pub fn apply(&self, pooling: Pooling, inputs: &[&Tensor]) -> Result<Tensor> {
        Tensor::apply(Spatial::from(Pool { pooling, ..self.clone() }), inputs)
    }
}

impl Rules for Pool {
    fn name(&self) -> &'static str {
        match self.pooling {
            Pooling::Max => "max_pool",
            Pooling::ArgMax => "max_pool_indices",
            Pooling::MaxBackward => "max_pool_backward",
            Pooling::Sum => "sum_pool",
            Pooling::SumBackward => "sum_pool_backward",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let is_backward = matches!(self.pooling, Pooling::MaxBackward | Pooling::SumBackward);
        let sizes = self.slides.iter().map(|slide| if is_backward { slide.input } else { slide.output });
        let shape: Shape = inputs[0].shape[..2].iter().copied().chain(sizes).collect();
        shape.validate()?;
        Ok(Spec { shape, dtype: if self.pooling == Pooling::ArgMax { DType::I64 } else { inputs[0].dtype } })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let Some(tangent) = &at.tangents[at.inputs.len() - 1] else { return Ok(None) };
        match self.pooling {
            Pooling::Sum | Pooling::SumBackward => self.apply(self.pooling, &[tangent]),
            _ => self.apply(self.pooling, &[&at.inputs[0], tangent]),
        }
        .map(Some)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let x = &linear.inputs[0];
        let result = match self.pooling {
            Pooling::Sum => self.apply(Pooling::SumBackward, &[cotangent]),
            Pooling::SumBackward => self.apply(Pooling::Sum, &[cotangent]),
            Pooling::Max if !linear.is_linear(0) => self.apply(Pooling::MaxBackward, &[x, cotangent]),
            Pooling::MaxBackward if !linear.is_linear(0) => self.apply(Pooling::Max, &[x, cotangent]),
            _ => not_linear(self.name()),
        }?;
        linear.give(linear.inputs.len() - 1, || result);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let spread = batch.spread_all();
        let images: Vec<_> = spread.iter().map(|input| input.flatten(0..2)).collect();
        let result = self.apply(self.pooling, &images.iter().collect::<Vec<_>>())?;
        Ok(result.unflatten(0, [batch.size, spread[0].dim(1)]))
    }
}
