//! Joining quantized products of the same rows, such as attention's queries, keys and values.
//!
//! The rows are then rounded once, and the threads meet once. With one row, each meeting idles the memory.

use rustc_hash::FxHashMap;

use crate::backend::{Epilogue, Siblings};
use crate::graph::{Graph, Op, Step};
use crate::primitive::{Primitive, Quantized};
use crate::{Device, QType};

/// All their results are alive at once, which a layer of many experts couldn't afford.
const MOST_JOINED: usize = 4;

pub(super) fn join_siblings(graph: &mut Graph) {
    // For each value, how many steps run before it exists.
    let mut made_after = vec![0; graph.specs.len()];
    let mut eldest = FxHashMap::default();
    for index in 0..graph.steps.len() {
        graph.steps[index].outputs.iter().for_each(|&id| made_after[id as usize] = index + 1);
        let Some((qtype, epilogue)) = projection(graph, &graph.steps[index]) else { continue };
        let first = eldest.entry((graph.steps[index].inputs[0], qtype)).or_insert(index);
        // A product moves up to the first of its family, so all that it reads must exist by then.
        let can_move = graph.steps[index].inputs.iter().all(|&id| made_after[id as usize] <= *first);
        if *first == index || !can_move || graph.steps[*first].outputs.len() == MOST_JOINED {
            *first = index;
            continue;
        }
        if let Some((_, own)) = projection(graph, &graph.steps[*first]) {
            graph.steps[*first].op = Op::Siblings(Siblings { qtype, epilogues: vec![own] });
        }
        if let Ok([joined, step]) = graph.steps.get_disjoint_mut([*first, index])
            && let Op::Siblings(siblings) = &mut joined.op
        {
            siblings.epilogues.push(epilogue);
            absorb(joined, step);
        }
    }
    graph.steps.retain(|step| !step.outputs.is_empty());
}

fn projection(graph: &Graph, step: &Step) -> Option<(QType, Epilogue)> {
    let (&Primitive::Quantized(Quantized::Project(qtype)), epilogue) = step.op.with_epilogue()? else {
        return None;
    };
    let has_weights = graph.constants.get(&step.inputs[1])?.stored().ok()?.count() > 0;
    (step.device == Device::Cpu && has_weights && Siblings::takes(qtype)).then(|| (qtype, epilogue.into()))
}

/// Leaves `step` with no outputs. Its layer's last name is added to the joined one's, as in `mlp.up+gate`.
fn absorb(joined: &mut Step, step: &mut Step) {
    joined.inputs.extend(step.inputs.drain(1..));
    joined.outputs.append(&mut step.outputs);
    if let (Some(layer), Some(other)) = (&mut joined.origin.layer, &step.origin.layer) {
        let name = other.as_str().rsplit('.').next().unwrap_or_default();
        *layer = format!("{layer}+{name}").as_str().into();
    }
}

#[cfg(test)]
mod tests {
    use super::super::epilogue::fuse_epilogues;
    use super::super::testing::{after, traced};
    use super::*;
    use crate::{DType, QTensor, Tensor};

    #[test]
    fn products_join_if_they_share_rows_and_type_and_need_nothing_made_in_between() {
        let weights = |qtype| QTensor::quantize(&Tensor::ones([32, 32], DType::F32), qtype).unwrap();
        let [narrow, wide] = [QType::Q4_0, QType::Q8_0].map(weights);
        let graph = traced(&[&[1, 32], &[1, 32]], |x| {
            let (first, other_type) = (narrow.project(&x[0]), wide.project(&x[0]));
            let (second, other_rows) = (narrow.project(&x[0]).relu() + &x[1], narrow.project(&x[1]));
            [narrow.project(&x[0]) + second.sin(), first, second, other_type, other_rows]
        });
        let expected = "qmatmul|qmatmul+relu+add qmatmul qmatmul sin qmatmul+add";
        assert_eq!(after(&[fuse_epilogues, join_siblings], graph), expected);
        let many = traced(&[&[1, 32]], |x| [(); 6].map(|()| narrow.project(&x[0])));
        assert_eq!(after(&[join_siblings], many), "qmatmul|qmatmul|qmatmul|qmatmul qmatmul|qmatmul");
    }
}
