//! Folding the additions and activations that follow a product into its kernel.

use std::mem;

use super::{Graph, Step};
use crate::backend::Stage;
use crate::primitive::{Binary, Operation, Primitive};

pub(super) fn fuse(graph: &mut Graph) {
    if !graph.steps.iter().any(is_product) {
        return;
    }
    // For each slot, the step that writes it, if that is a product whose result only one step needs.
    let mut open_products = vec![None; graph.slots.len()];
    let mut is_absorbed = vec![false; graph.steps.len()];
    for index in 0..graph.steps.len() {
        let (earlier, [step, ..]) = graph.steps.split_at_mut(index) else { break };
        let product_input = |(position, &slot): (usize, &usize)| Some((position, open_products[slot]?));
        if let Some(stage) = stage_of(step)
            && let Some((position, product)) = step.inputs.iter().enumerate().find_map(product_input)
            && absorb(step, position, &mut earlier[product], stage)
        {
            is_absorbed[product] = true;
        }
        if is_product(step) && !step.is_observed && graph.slots[step.output].readers == 1 {
            open_products[step.output] = Some(index);
        }
    }
    let mut is_absorbed = is_absorbed.into_iter();
    graph.steps.retain(|_| is_absorbed.next() == Some(false));
}

fn is_product(step: &Step) -> bool {
    matches!(step.recipe.operation, Operation::One(Primitive::Matmul(_)))
}

fn stage_of(step: &Step) -> Option<Stage> {
    let stage = match step.recipe.operation {
        Operation::One(Primitive::Binary(Binary::Add)) => Stage::Add,
        Operation::One(Primitive::Unary(function)) => Stage::Apply(function),
        _ => return None,
    };
    step.node.device().backend().has_epilogue(stage, step.node.dtype()).then_some(stage)
}

/// Makes `step` do the product too. It stays where it is, because its other input may come after the product.
fn absorb(step: &mut Step, position: usize, product: &mut Step, stage: Stage) -> bool {
    if step.node.device() != product.node.device() {
        return false;
    }
    step.inputs.remove(position);
    step.inputs.insert_from_slice(0, &product.inputs);
    mem::swap(&mut step.recipe, &mut product.recipe);
    step.epilogue = mem::take(&mut product.epilogue);
    step.epilogue.push(stage);
    true
}
