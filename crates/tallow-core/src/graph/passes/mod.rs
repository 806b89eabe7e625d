//! Rewrites of a graph that keep its results. Each takes time in proportion to the number of steps.

mod chains;
mod common;
mod convolutions;
mod dead_code;
mod epilogue;
mod fold;
mod layout;
pub(crate) mod memory;
mod placement;
mod recognise;
mod rewriter;
mod siblings;
mod simplify;

use super::Graph;
pub(crate) use dead_code::remove_dead_code;

/// The passes that plain evaluation can afford. They round exactly where the separate steps would.
pub(crate) fn fuse(graph: &mut Graph) {
    placement::generate_where_read(graph);
    epilogue::fuse_epilogues(graph);
    chains::fuse_large_chains(graph);
}

/// All the passes. The result can be run, but no longer differentiated.
pub(crate) fn optimise(graph: &mut Graph) {
    let passes: [fn(&mut Graph); 12] = [
        simplify::simplify,
        common::share_common_steps,
        recognise::recognise_fused_ops,
        // Attention shows only once the steps that its softmax replaced are gone.
        recognise::recognise_fused_ops,
        fold::fold_constants,
        layout::choose_layouts,
        simplify::simplify,
        placement::generate_where_read,
        epilogue::fuse_epilogues,
        convolutions::prepare_convolutions,
        siblings::join_siblings,
        chains::fuse_chains,
    ];
    for pass in passes {
        // Passes count a value's readers, so the dead ones must be gone.
        remove_dead_code(graph);
        pass(graph);
    }
    remove_dead_code(graph);
    memory::mark_temporaries(graph);
}

#[cfg(test)]
mod testing {
    use super::*;
    use crate::shape::{Shape, Spec};
    use crate::trace::{Kind, Tracing};
    use crate::{DType, Tensor, Tree};

    /// The graph of a function of `f32` inputs with these shapes.
    pub fn traced<Y: Tree>(shapes: &[&[usize]], function: impl FnOnce(&[Tensor]) -> Y) -> Graph {
        let trace = Tracing::start(Kind::Compile);
        let spec = |shape: &[usize]| Spec {
            shape: Shape::from_iter(shape.iter().map(|&size| size.into())),
            dtype: DType::F32,
        };
        let inputs: Vec<_> =
            shapes.iter().map(|shape| trace.placeholder(spec(shape), &Tensor::new(0))).collect();
        let outputs: Vec<_> = function(&inputs).tensors().into_iter().cloned().collect();
        Graph::record(&trace.finish(), &inputs, &outputs).unwrap()
    }

    /// The steps that are left after some passes, as they print.
    pub fn after(passes: &[fn(&mut Graph)], mut graph: Graph) -> String {
        for pass in passes {
            pass(&mut graph);
            remove_dead_code(&mut graph);
        }
        let text = graph.to_string();
        let steps = text.lines().filter_map(|line| line.split_once(" = ")?.1.split('(').next());
        steps.collect::<Vec<_>>().join(" ")
    }
}
