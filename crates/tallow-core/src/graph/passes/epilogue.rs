//! Folding the additions and activations that follow a product or a convolution into its kernel.

use std::mem;

use crate::backend::{MAX_STAGES, Stage};
use crate::graph::{Graph, Op, Step};
use crate::primitive::spatial::{Role, Spatial};
use crate::primitive::{Binary, Primitive, Quantized};
use crate::shape::Spec;

pub(super) fn fuse_epilogues(graph: &mut Graph) {
    if !graph.steps.iter().any(is_product) {
        return;
    }
    let readers = graph.reader_counts();
    // For each value, the step that makes it, if that is a product whose result only one step needs.
    let mut open_products = vec![None; graph.specs.len()];
    for index in 0..graph.steps.len() {
        let (earlier, [step, ..]) = graph.steps.split_at_mut(index) else { break };
        let product_input = |(position, &id): (usize, &u32)| Some((position, open_products[id as usize]?));
        // Of two products that are added, the later takes the earlier as a residual, so a long sum needs one buffer.
        if let Some((position, product)) =
            step.inputs.iter().enumerate().filter_map(product_input).max_by_key(|found| found.1)
            && let Some(stage) = stage_of(step, &graph.specs)
        {
            absorb(step, position, &mut earlier[product], stage);
        }
        if is_product(step) && readers[step.outputs[0] as usize] == 1 {
            open_products[step.outputs[0] as usize] = Some(index);
        }
    }
    graph.steps.retain(|step| !step.outputs.is_empty());
}

fn is_product(step: &Step) -> bool {
    match &step.op {
        Op::One(Primitive::Spatial(Spatial::Conv(conv))) => conv.gives != Role::Weight,
        Op::One(Primitive::Quantized(quantized)) => matches!(quantized, Quantized::Project(_)),
        op => matches!(op, Op::One(Primitive::Matmul(_)) | Op::Product(_)),
    }
}

fn stage_of(step: &Step, specs: &[Spec]) -> Option<Stage> {
    let stage = match *step.primitive()? {
        Primitive::Binary(Binary::Add) => Stage::Add,
        Primitive::Unary(function) => Stage::Apply(function),
        _ => return None,
    };
    step.device.backend().has_epilogue(stage, specs[step.outputs[0] as usize].dtype).then_some(stage)
}

/// Makes `step` do the product too, and leaves `product` with no outputs. The step stays where it is,
/// because its other input may come after the product.
fn absorb(step: &mut Step, position: usize, product: &mut Step, stage: Stage) {
    if step.device != product.device {
        return;
    }
    let Some((primitive, stages)) =
        product.op.with_epilogue().filter(|(_, stages)| stages.len() < MAX_STAGES)
    else {
        return;
    };
    step.op = Op::Product(Box::new((primitive.clone(), stages.iter().copied().chain([stage]).collect())));
    step.inputs.remove(position);
    step.inputs.insert_from_slice(0, &product.inputs);
    mem::swap(&mut step.origin, &mut product.origin);
    product.outputs.clear();
}

#[cfg(test)]
mod tests {
    use super::super::testing::{after, traced};
    use super::*;

    #[test]
    fn a_product_takes_what_follows_it_up_to_a_value_that_is_needed_elsewhere() {
        let whole = traced(&[&[3, 3]], |x| &x[0] + (x[0].matmul(&x[0]) + x[0].sin()).relu());
        assert_eq!(after(&[fuse_epilogues], whole), "sin matmul+add+relu+add");
        let shared = traced(&[&[3, 3]], |x| {
            let hidden = x[0].matmul(&x[0]) + &x[0];
            (hidden.gelu(), hidden)
        });
        assert_eq!(after(&[fuse_epilogues], shared), "matmul+add gelu");
    }
}
