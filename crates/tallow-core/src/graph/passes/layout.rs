//! Choosing how products lay out their results and their constants.
//!
//! Convolutions need no choice here: they always work channels-last, and elementwise steps keep the layout
//! that they are given.

use smallvec::smallvec;

use super::rewriter::{Rewriter, rewrite};
use crate::graph::{Graph, Id, Step};
use crate::primitive::{Matmul, Primitive, View};

pub(super) fn choose_layouts(graph: &mut Graph) {
    rewrite(graph, |rewriter, step| Some(smallvec![transposed_product(rewriter, step)?]));
    // A constant on the right of a product is used by every call, so it is worth packing.
    for step in graph.steps.iter().filter(|step| matches!(step.primitive(), Some(Primitive::Matmul(_)))) {
        if let Some(Ok(array)) = graph.constants.get(&step.inputs[1]).map(crate::Tensor::stored) {
            array.buffer.mark_as_weight();
        }
    }
}

/// `(a · b)ᵀ` as `bᵀ · aᵀ`, so that what reads it finds rows, and an epilogue can follow.
fn transposed_product(rewriter: &mut Rewriter, step: &Step) -> Option<Id> {
    let (Primitive::View(swap @ View::Permute(order)), &[product]) = (step.primitive()?, &step.inputs[..])
    else {
        return None;
    };
    let (Primitive::Matmul(_), &[a, b]) = rewriter.maker(product)? else { return None };
    let rank = order.len();
    let swaps_last_two = order[..rank - 2].is_sorted() && order[rank - 2..] == [rank - 1, rank - 2];
    // A weight must stay on the right to be packed, and only a step can be known not to be one.
    let may_be_weight = |id| match rewriter.maker(id) {
        Some((Primitive::View(_) | Primitive::Identity(_), &[source])) => rewriter.maker(source).is_none(),
        maker => maker.is_none(),
    };
    let is_shared = rewriter.spec(b).shape.len() != rank || (rank == 2 && may_be_weight(b));
    if !swaps_last_two || is_shared || !rewriter.has_one_reader(product) {
        return None;
    }
    let swapped = [rewriter.emit(step, swap.clone(), &[b])?, rewriter.emit(step, swap.clone(), &[a])?];
    rewriter.emit(step, Matmul, &swapped)
}

#[cfg(test)]
mod tests {
    use super::super::simplify::simplify;
    use super::super::testing::{after, traced};
    use super::*;

    #[test]
    fn a_transposed_product_is_computed_that_way_unless_it_is_by_a_weight() {
        let batched = traced(&[&[4, 3, 2], &[4, 5, 3]], |x| x[0].t().matmul(&x[1].t()).t());
        assert_eq!(after(&[choose_layouts, simplify], batched), "matmul");
        let by_weight = traced(&[&[2, 3], &[3, 4]], |x| x[0].matmul(&x[1]).t());
        assert_eq!(after(&[choose_layouts], by_weight), "matmul permute[1, 0]");
    }
}
