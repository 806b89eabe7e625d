//! Laying out the constant weights of convolutions, and joining those that are quicker tile by tile.

use crate::backend::{Convolutions, Stage};
use crate::graph::{Graph, Op, Step};
use crate::primitive::Primitive;
use crate::primitive::spatial::{Role, Spatial};
use crate::{DType, Device};

pub(super) fn prepare_convolutions(graph: &mut Graph) {
    let readers = graph.reader_counts();
    // For each value, the step that makes it, if that is prepared and only one step needs the value.
    let mut open: Vec<Option<usize>> = vec![None; graph.specs.len()];
    for index in 0..graph.steps.len() {
        let Some((mut prepared, own_inputs)) = prepared(graph, &graph.steps[index]) else { continue };
        let (earlier, [step, ..]) = graph.steps.split_at_mut(index) else { break };
        step.inputs.drain(1..own_inputs);
        if let Some(before) = open[step.inputs[0] as usize].map(|before| &mut earlier[before])
            && let Op::Convolutions(first) = &before.op
            && let Some(both) = first.followed_by(&prepared)
        {
            prepared = both;
            step.inputs.remove(0);
            step.inputs.insert_from_slice(0, &before.inputs);
            before.outputs.clear();
        }
        step.op = Op::Convolutions(prepared);
        open[step.outputs[0] as usize] = (readers[step.outputs[0] as usize] == 1).then_some(index);
    }
    graph.steps.retain(|step| !step.outputs.is_empty());
}

/// The step with its weight and bias inside it, and how many of its inputs aren't its epilogue's.
fn prepared(graph: &Graph, step: &Step) -> Option<(Convolutions, usize)> {
    let (primitive, epilogue) = step.op.with_epilogue()?;
    let Primitive::Spatial(Spatial::Conv(conv)) = primitive else { return None };
    if (conv.gives, step.device, graph.spec(step.outputs[0]).dtype) != (Role::Output, Device::Cpu, DType::F32)
    {
        return None;
    }
    let own_inputs = step.inputs.len() - epilogue.iter().filter(|&&stage| stage == Stage::Add).count();
    let constant = |input: usize| graph.constants.get(&step.inputs[input])?.array().ok();
    let weight = constant(1).filter(|weight| weight.count() > 0)?;
    let bias = if own_inputs > 2 { Some(constant(2)?) } else { None };
    Some((Convolutions::new(conv, &weight, bias, epilogue.into()).ok()?, own_inputs))
}

#[cfg(test)]
mod tests {
    use super::super::epilogue::fuse_epilogues;
    use super::super::testing::{after, traced};
    use super::*;
    use crate::{ConvOptions, Tensor};

    #[test]
    fn a_depthwise_convolution_joins_its_cheap_neighbours() {
        let conv = |x: &Tensor, shape: [usize; 4], groups: usize| {
            x.conv2d(&Tensor::ones(shape, DType::F32), None, &ConvOptions::new().groups(groups))
        };
        let separable = |x: &Tensor| conv(&conv(x, [80, 1, 3, 3], 80), [80, 80, 1, 1], 1).relu();
        let graph =
            traced(&[&[1, 1, 9, 9]], |x| separable(&separable(&conv(&x[0], [80, 1, 3, 3], 1).relu())));
        crate::eval(&graph.constants.values().cloned().collect::<Vec<_>>()).unwrap();
        let expected = "conv+relu>conv>conv+relu conv>conv+relu";
        assert_eq!(after(&[fuse_epilogues, prepare_convolutions], graph), expected);
    }
}
