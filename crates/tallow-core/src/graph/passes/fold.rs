//! Computing at compile time what doesn't depend on the inputs.
//!
//! Ops on captured tensors alone never reach the trace, so what is left to fold is what other passes
//! uncover, and the arithmetic that a convolution's weights can take in.

use smallvec::smallvec;

use super::rewriter::{Rewriter, rewrite};
use crate::graph::{Graph, Id, Step};
use crate::primitive::spatial::{Role, Spatial};
use crate::primitive::{Binary, Primitive};
use crate::{DType, Tensor};

pub(super) fn fold_constants(graph: &mut Graph) {
    rewrite(graph, |rewriter, step| {
        Some(smallvec![constant_step(rewriter, step).or_else(|| into_convolution(rewriter, step))?])
    });
}

fn constant_step(rewriter: &mut Rewriter, step: &Step) -> Option<Id> {
    let inputs = step.inputs.iter().map(|&id| rewriter.constant(id)).collect::<Option<Vec<_>>>()?;
    let (mut primitive, mut has_names) = (step.primitive()?.clone(), false);
    primitive.for_each_size(&mut |size| has_names |= size.literal().is_none());
    if has_names {
        return None;
    }
    let folded = step.origin.serve(|| Tensor::apply(primitive, &inputs)).ok()?;
    rewriter.add_constant(folded)
}

/// Moves a constant scale or shift of each channel, which is what a batch norm is at inference, into the
/// weights and bias of the convolution before it.
fn into_convolution(rewriter: &mut Rewriter, step: &Step) -> Option<Id> {
    let (&Primitive::Binary(function), &[a, b]) = (step.primitive()?, &step.inputs[..]) else {
        return None;
    };
    let is_convolved = |id| matches!(rewriter.maker(id), Some((Primitive::Spatial(Spatial::Conv(_)), _)));
    let is_swapped = matches!(function, Binary::Add | Binary::Mul) && is_convolved(b);
    let (image, other) = if is_swapped { (b, a) } else { (a, b) };
    let (primitive @ Primitive::Spatial(Spatial::Conv(conv)), inputs) = rewriter.maker(image)? else {
        return None;
    };
    if conv.gives != Role::Output
        || !rewriter.has_one_reader(image)
        || rewriter.spec(image).dtype != DType::F32
    {
        return None;
    }
    let (weight, values) =
        (rewriter.constant(inputs[1])?, per_channel(rewriter, other, rewriter.spec(image).shape.len())?);
    let zeros = Tensor::zeros([weight.dim(0)], DType::F32);
    let bias = inputs.get(2).map_or(Some(&zeros), |&bias| rewriter.constant(bias))?;
    let per_filter = values.along(0, weight.rank()).ok()?;
    // A scale of 0 or infinity would move where NaN appears.
    let is_normal =
        || values.to_vec::<f32>().is_ok_and(|values| values.iter().all(|value| value.is_normal()));
    let (weight, bias) = match function {
        Binary::Add => (weight.clone(), bias + values),
        Binary::Sub => (weight.clone(), bias - values),
        Binary::Mul if is_normal() => (weight * per_filter, bias * &values),
        Binary::Div if is_normal() => (weight / per_filter, bias / &values),
        _ => return None,
    };
    let (primitive, input) = (primitive.clone(), inputs[0]);
    let inputs =
        [input, rewriter.add_constant(crate::ops::mark_as_weight(&weight))?, rewriter.add_constant(bias)?];
    rewriter.emit(step, primitive, &inputs)
}

/// A constant's value for each channel, or its one value, if it varies along no other axis of an image.
fn per_channel(rewriter: &Rewriter, id: Id, rank: usize) -> Option<Tensor> {
    if let Some(number) = rewriter.number(id) {
        return Some(Tensor::new([number.float() as f32]));
    }
    let constant = rewriter.constant(rewriter.unbroadcast(id))?;
    let distinct = constant.stored().ok()?.viewed(crate::array::Layout::unbroadcast);
    let mut sizes = (rank - distinct.layout.rank()..).zip(distinct.shape());
    sizes
        .all(|(axis, &size)| axis == 1 || size == 1)
        .then(|| Tensor::computed(distinct.clone(), constant.device()).flatten(..))
}

#[cfg(test)]
mod tests {
    use super::super::simplify::simplify;
    use super::super::testing::{after, traced};
    use super::*;

    #[test]
    fn a_batch_norm_goes_into_its_convolution() {
        let [weight, mean, variance] = [&[3, 2, 1][..], &[3], &[3]]
            .map(|shape| Tensor::arange(shape.iter().product::<usize>()).reshape(shape) + 0.5);
        let network = |x: &Tensor| {
            x.conv1d(&weight, None, &crate::ConvOptions::new()).batch_norm(
                &mean,
                &variance,
                Some(&mean),
                Some(&variance),
                0.1,
            )
        };
        let mut graph = traced(&[&[2, 2, 5]], |x| network(&x[0]));
        fold_constants(&mut graph);
        let x = Tensor::arange(20).reshape([2, 2, 5]).sin();
        let error = (&graph.apply(std::slice::from_ref(&x)).unwrap()[0] - network(&x)).abs().max(..);
        assert!(error.item::<f32>().unwrap() < 1e-5);
        assert_eq!(after(&[|_| ()], graph), "conv");
    }

    #[test]
    fn steps_that_turn_out_constant_are_computed_once() {
        let graph = traced(&[&[2]], |x| {
            Tensor::new(true).select(Tensor::new([1.0f32, 2.0]), &x[0]).exp().sin() + &x[0]
        });
        assert_eq!(after(&[simplify, fold_constants], graph), "add");
    }
}
