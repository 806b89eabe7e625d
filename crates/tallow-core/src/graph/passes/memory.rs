//! Which values go in a plan's arena, and how much memory they need at once.
//!
//! A value lives from the step that makes it to the last step that reads it or a view of it. Offsets are
//! given out as a call runs, since the sizes of a shapeless plan change from call to call.

use rustc_hash::FxHashMap;

use crate::Result;
use crate::array::arena::Admission;
use crate::graph::{Graph, Id, Ids, Op, Step};
use crate::primitive::{Primitive, Source};
use crate::shape::Spec;

/// The value whose buffer a step's result usually shares.
fn viewed(step: &Step) -> Option<Id> {
    matches!(step.primitive()?, Primitive::View(_) | Primitive::Identity(_)).then(|| step.inputs[0])
}

/// Admits to the arena all the buffers of a step whose results stay inside the plan. Of the others it admits the
/// small ones, which takes in their kernels' own copies at the cost of copying a small result out.
pub(super) fn mark_temporaries(graph: &mut Graph) {
    let mut escapes = vec![false; graph.specs.len()];
    graph.outputs.iter().for_each(|&id| escapes[id as usize] = true);
    for step in graph.steps.iter_mut().rev() {
        let is_temporary = !step.outputs.iter().any(|&id| escapes[id as usize]);
        step.admission = if is_temporary { Admission::All } else { Admission::Small };
        if let Some(source) = viewed(step).filter(|_| !is_temporary) {
            escapes[source as usize] = true;
        }
    }
    graph.escapes = escapes;
}

/// Tells `visit`, for each step, which values get buffers in it and which give theirs up after it.
fn for_each_change(graph: &Graph, mut visit: impl FnMut(&Step, &[Id], &[Id])) {
    let mut owners: Vec<Option<Id>> = vec![None; graph.specs.len()];
    let mut readers = graph.reader_counts();
    for step in &graph.steps {
        let is_fill = matches!(step.op, Op::One(Primitive::Source(Source::Fill { .. })));
        let made = if is_fill || viewed(step).is_some() { &[] } else { &step.outputs[..] };
        made.iter().for_each(|&id| owners[id as usize] = Some(id));
        if let Some(owner) = viewed(step).and_then(|source| owners[source as usize]) {
            owners[step.outputs[0] as usize] = Some(owner);
            readers[owner as usize] += readers[step.outputs[0] as usize];
        }
        let mut freed = Ids::new();
        for owner in step.inputs.iter().filter_map(|&id| owners[id as usize]) {
            readers[owner as usize] -= 1;
            freed.extend((readers[owner as usize] == 0).then_some(owner));
        }
        visit(step, made, &freed);
    }
}

/// The bytes of a value whose sizes are numbers, if a tensor can have them.
fn bytes_of(spec: &Spec) -> Result<usize> {
    spec.shape.validate()?;
    Ok(spec.shape.count().size()? * spec.dtype.size())
}

/// The most bytes that the steps' results take at once, outputs included. Every size must be a number.
pub(crate) fn peak_bytes(graph: &Graph) -> Result<usize> {
    let mut bytes = vec![0; graph.specs.len()];
    for &id in graph.steps.iter().flat_map(|step| &step.outputs) {
        bytes[id as usize] = bytes_of(graph.spec(id))? as u128;
    }
    let (total, mut live, mut peak) =
        (|ids: &[Id]| ids.iter().map(|&id| bytes[id as usize]).sum::<u128>(), 0, 0);
    for_each_change(graph, |step, made, freed| {
        let before_release = live + total(made);
        live = before_release - total(freed);
        // An elementwise step writes over an input that it is the last to read.
        let is_in_place =
            matches!(step.op, Op::Chain(_) | Op::One(Primitive::Unary(_) | Primitive::Binary(_)));
        peak = peak.max(if is_in_place { live } else { before_release });
    });
    Ok(peak.try_into().unwrap_or(usize::MAX))
}

/// A bound on the peak that is quick to compute for new sizes, since a graph has few distinct shapes.
///
/// It lists one value of each dtype and shape, with how many buffers of that kind are alive at most.
pub(crate) struct Footprint(Vec<(Id, usize)>);

impl Footprint {
    pub fn of(graph: &Graph) -> Footprint {
        struct Kind {
            example: Id,
            alive: usize,
            most: usize,
        }

        let mut kinds = FxHashMap::<&Spec, Kind>::default();
        for_each_change(graph, |step, made, freed| {
            for &id in &step.outputs {
                let kind = kinds.entry(graph.spec(id)).or_insert(Kind { example: id, alive: 0, most: 0 });
                kind.alive += usize::from(!made.is_empty());
                kind.most = kind.most.max(kind.alive);
            }
            for &id in freed {
                kinds.entry(graph.spec(id)).and_modify(|kind| kind.alive -= 1);
            }
        });
        Footprint(kinds.into_values().map(|kind| (kind.example, kind.most)).collect())
    }

    /// The bound for the same graph with numbers for its sizes, or an error if no tensor can have some shape.
    pub fn bytes(&self, graph: &Graph) -> Result<usize> {
        self.0.iter().try_fold(0usize, |sum, &(id, most)| {
            Ok(sum.saturating_add(bytes_of(graph.spec(id))?.saturating_mul(most)))
        })
    }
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
        let bounds = [in_turn, held].map(|graph| Footprint::of(&graph).bytes(&graph));
        assert_eq!(bounds, [Ok(2 * matrix), Ok(3 * matrix)]);
    }

    #[test]
    fn large_outputs_and_what_they_view_stay_out_of_the_arena() {
        let mut graph = traced(&[&[2, 2]], |x| x[0].exp().sin().t());
        mark_temporaries(&mut graph);
        assert_eq!(
            graph.steps.iter().map(|step| step.admission).collect::<Vec<_>>(),
            [Admission::All, Admission::Small, Admission::Small]
        );
    }
}
