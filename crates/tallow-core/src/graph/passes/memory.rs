//! Which values go in a plan's arena, and how much memory they need at once.
//!
//! A value lives from the step that makes it to the last step that reads it or a view of it. Offsets are
//! given out as a call runs, since the sizes of a shapeless plan change from call to call.

use crate::Result;
use crate::graph::{Graph, Id, Op, Step};
use crate::primitive::{Primitive, Source};

/// The value whose buffer a step's result usually shares.
fn viewed(step: &Step) -> Option<Id> {
    matches!(step.primitive()?, Primitive::View(_) | Primitive::Identity(_)).then(|| step.inputs[0])
}

/// Marks the steps whose buffers can't end up in an output.
pub(super) fn mark_temporaries(graph: &mut Graph) {
    let mut escapes = vec![false; graph.specs.len()];
    graph.outputs.iter().for_each(|&id| escapes[id as usize] = true);
    for step in graph.steps.iter_mut().rev() {
        step.is_temporary = !step.outputs.iter().any(|&id| escapes[id as usize]);
        if let Some(source) = viewed(step).filter(|_| !step.is_temporary) {
            escapes[source as usize] = true;
        }
    }
}

/// The most bytes that the steps' results take at once, outputs included. Every size must be a number.
pub(crate) fn peak_bytes(graph: &Graph) -> Result<usize> {
    let mut owners: Vec<Id> = (0..graph.specs.len() as Id).collect();
    let (mut readers, mut bytes) = (graph.reader_counts(), vec![0; graph.specs.len()]);
    let (mut live, mut peak) = (0usize, 0);
    for step in &graph.steps {
        if let Some(source) = viewed(step) {
            let (owner, view) = (owners[source as usize], step.outputs[0] as usize);
            owners[view] = owner;
            readers[owner as usize] += readers[view];
        } else if !matches!(step.op, Op::One(Primitive::Source(Source::Fill { .. }))) {
            for &id in &step.outputs {
                bytes[id as usize] =
                    graph.spec(id).shape.count().size()?.saturating_mul(graph.spec(id).dtype.size());
                live = live.saturating_add(bytes[id as usize]);
            }
        }
        let before_release = live;
        for owner in step.inputs.iter().map(|&id| owners[id as usize] as usize) {
            readers[owner] -= 1;
            live = live.saturating_sub(if readers[owner] == 0 { bytes[owner] } else { 0 });
        }
        // An elementwise step writes over an input that it is the last to read.
        let is_in_place =
            matches!(step.op, Op::Chain(_) | Op::One(Primitive::Unary(_) | Primitive::Binary(_)));
        peak = peak.max(if is_in_place { live } else { before_release });
    }
    Ok(peak)
}

#[cfg(test)]
mod tests {
    use super::super::testing::traced;
    use super::*;

    #[test]
    fn memory_is_free_again_after_the_last_reader_of_a_value_or_its_views() {
        let matrix = 10 * 10 * 4;
        let in_turn = traced(&[&[10, 10]], |x| (0..5).fold(x[0].clone(), |y, _| y.t().matmul(&x[0]).exp()));
        assert_eq!(peak_bytes(&in_turn), Ok(2 * matrix));
        let held =
            traced(&[&[10, 10]], |x| [x[0].exp().t()].map(|view| x[0].matmul(&x[0]).matmul(&x[0]) + view));
        assert_eq!(peak_bytes(&held), Ok(3 * matrix));
    }

    #[test]
    fn outputs_and_what_they_view_stay_out_of_the_arena() {
        let mut graph = traced(&[&[2, 2]], |x| x[0].exp().sin().t());
        mark_temporaries(&mut graph);
        assert_eq!(
            graph.steps.iter().map(|step| step.is_temporary).collect::<Vec<_>>(),
            [true, false, false]
        );
    }
}
