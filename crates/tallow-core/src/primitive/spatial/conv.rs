//! Convolution and its two transposes.

use super::{Slide, Spatial};
use crate::primitive::rules::not_linear;
use crate::primitive::{Batch, Rules, Tangents, Transposition};
use crate::shape::{Shape, Spec};
use crate::{Dim, Result, Tensor};

/// One of the three tensors that a convolution relates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// `[batch, groups * depth, positions..]`.
    Input,
    /// `[output channels, depth, taps..]`.
    Weight,
    /// `[batch, output channels, positions..]`.
    Output,
}

impl Role {
    /// The two that give this one, in the order of the primitive's inputs.
    fn operands(self) -> [Role; 2] {
        match self {
            Self::Output => [Self::Input, Self::Weight],
            Self::Input => [Self::Output, Self::Weight],
            Self::Weight => [Self::Input, Self::Output],
        }
    }
}

/// Gives one of a convolution's tensors from the other two. Each is a transpose of the others, so the three
/// are closed under differentiation. An image may get a bias for each channel, as a third input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conv {
    pub gives: Role,
    pub slides: Vec<Slide>,
    pub groups: Dim,
    /// The input channels in one group.
    pub depth: Dim,
}

impl Conv {
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        Tensor::apply(Spatial::from(self.clone()), inputs)
    }

    /// A bias as a tensor that broadcasts to the result.
    fn per_channel(&self, bias: &Tensor) -> Tensor {
        bias.reshape([bias.all_dims(), vec![Dim::ONE; self.slides.len()]].concat())
    }
}

impl Rules for Conv {
    fn name(&self) -> &'static str {
        match self.gives {
            Role::Output => "conv",
            Role::Input => "conv_transpose",
            Role::Weight => "conv_weight_backward",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (a, b) = (&inputs[0].shape, &inputs[1].shape);
        let (leading, size): (_, fn(&Slide) -> Dim) = match self.gives {
            Role::Output => ([a[0], b[0]], |slide| slide.output),
            Role::Input => ([a[0], self.groups * self.depth], |slide| slide.input),
            Role::Weight => ([b[1], self.depth], |slide| slide.kernel),
        };
        let shape: Shape = leading.into_iter().chain(self.slides.iter().map(size)).collect();
        shape.validate()?;
        Ok(Spec { shape, dtype: inputs[0].dtype })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let product = |a: &Tensor, b: &Tensor| self.apply(&[a, b]).unwrap_or_else(Tensor::from);
        let bias = at.tangents.get(2).and_then(Option::as_ref);
        Ok(Tangents::sum([
            at.term(0, |t| product(t, &at.inputs[1])),
            at.term(1, |t| product(&at.inputs[0], t)),
            bias.map(|t| self.per_channel(t).broadcast_to(at.output().all_dims())),
        ]))
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        if linear.is_linear(0) == linear.is_linear(1) || linear.inputs.len() > 2 {
            return not_linear(self.name());
        }
        let input = usize::from(linear.is_linear(1));
        let gives = self.gives.operands()[input];
        let operand = |role| if role == self.gives { cotangent } else { &linear.inputs[1 - input] };
        let result = Conv { gives, ..self.clone() }.apply(&gives.operands().map(operand))?;
        linear.give(input, || result);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let (inputs, size) = (batch.inputs, batch.size);
        if self.gives != Role::Weight && !batch.is_batched[1..].contains(&true) {
            let images = inputs[0].flatten(0..2);
            let operands: Vec<_> = [&images].into_iter().chain(&inputs[1..]).collect();
            return Ok(self.apply(&operands)?.unflatten(0, [size, inputs[0].dim(1)]));
        }
        // Each example becomes groups of its own.
        let spread = batch.spread_all();
        let grouped = |(input, x): (usize, &Tensor)| match self.gives.operands().get(input) {
            Some(Role::Input | Role::Output) => x.transpose(0, 1).flatten(1..3),
            Some(Role::Weight) | None => x.flatten(0..2),
        };
        let operands: Vec<_> = spread.iter().enumerate().map(grouped).collect();
        let conv = Conv { groups: self.groups * size, ..self.clone() };
        let result = conv.apply(&operands.iter().collect::<Vec<_>>())?;
        Ok(match self.gives {
            Role::Output => result.unflatten(1, [size, spread[1].dim(1)]).transpose(0, 1),
            Role::Input => result.unflatten(1, [size, self.groups * self.depth]).transpose(0, 1),
            Role::Weight => result.unflatten(0, [size, spread[1].dim(2)]),
        })
    }
}
