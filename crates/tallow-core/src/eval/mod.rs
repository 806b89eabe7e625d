//! Evaluation: pending nodes become a list of steps, which is fused and then run.

mod collect;
mod epilogue;
mod run;

use smallvec::SmallVec;

use crate::array::Array;
use crate::backend::Epilogue;
use crate::primitive::Primitive;
use crate::tensor::Call;
use crate::{LayerPath, Result, Tensor, Tree};

/// Computes every tensor of a tree in one pass, and returns the first error among them.
///
/// ```
/// # use tallow_core::*;
/// let x = Tensor::arange(4).exp();
/// let results = (x.sum(..), x.max(..));
/// eval(&results)?;
/// # Ok::<(), Error>(())
/// ```
pub fn eval(tree: &(impl Tree + ?Sized)) -> Result<()> {
    let tensors = tree.tensors();
    settle(&tensors);
    tensors.into_iter().try_for_each(Tensor::eval)
}

/// Leaves each root with a value or an error.
pub(crate) fn settle(roots: &[&Tensor]) {
    let mut graph = collect::collect(roots);
    epilogue::fuse(&mut graph);
    graph.run();
}

/// The work of one evaluation. Steps come after those that they depend on.
struct Graph {
    steps: Vec<Step>,
    slots: Vec<Slot>,
}

/// One kernel call. Its inputs and its output are indices of slots.
struct Step {
    node: Tensor,
    primitive: Primitive,
    epilogue: Epilogue,
    inputs: SmallVec<[usize; 3]>,
    output: usize,
    /// Whether anything outside this evaluation holds the node, so that it must be given its value.
    is_observed: bool,
    call: Call,
    layer: Option<LayerPath>,
}

/// A place for a value, emptied by its last reader so that the buffer can be reused.
#[derive(Default)]
struct Slot {
    value: Option<Result<Array>>,
    readers: usize,
}
