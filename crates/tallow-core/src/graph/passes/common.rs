//! Computing a repeated step once.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::rewriter::rewrite;
use crate::graph::{Graph, Ids, Op};
use crate::primitive::Multi;

pub(super) fn share_common_steps(graph: &mut Graph) {
    let mut seen = FxHashMap::default();
    rewrite(graph, |rewriter, step| {
        // Two custom ops with one name may still differ.
        if let Op::Several(Multi::Custom(_)) = step.op {
            return None;
        }
        // Each mention of a number is a constant of its own, so those go by their value.
        let number =
            |&id| rewriter.constant(id).and(rewriter.number(id)).map(|number| (number, rewriter.spec(id)));
        let numbers: Vec<_> = step.inputs.iter().map(number).collect();
        let others: Ids = step
            .inputs
            .iter()
            .zip(&numbers)
            .filter(|(_, number)| number.is_none())
            .map(|(&id, _)| id)
            .collect();
        // The debug form has every attribute, and unlike `==` it tells 0.0 from -0.0. Two sizes may print alike.
        let (attributes, mut sizes) = (format!("{:?}{numbers:?}", step.op), Vec::new());
        step.op.clone().for_each_size(&mut |size| sizes.push(*size));
        match seen.entry((attributes, sizes, others, step.device)) {
            Entry::Occupied(earlier) => Some(Ids::clone(earlier.get())),
            Entry::Vacant(place) => {
                place.insert(step.outputs.clone());
                None
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::super::testing::{after, traced};
    use super::*;

    #[test]
    fn equal_steps_are_shared_and_others_are_not() {
        let twice = traced(&[&[3]], |x| (&x[0] * 2).exp() + (&x[0] * 2).exp());
        assert_eq!(after(&[share_common_steps], twice), "mul exp add");
        let different = traced(&[&[2, 2]], |x| {
            (&x[0] * 0.0, &x[0] * -0.0, x[0].flip(0), x[0].flip(1), 2 - &x[0], &x[0] - 2)
        });
        assert_eq!(
            after(&[share_common_steps], different)
                .split(' ')
                .filter(|op| ["mul", "sub"].contains(op))
                .count(),
            4
        );
    }
}
