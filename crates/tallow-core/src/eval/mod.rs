//! Evaluation: pending nodes become a list of steps, which is fused and then run.

mod collect;
mod epilogue;
mod run;

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use crate::array::Value;
use crate::backend::Epilogue;
use crate::tensor::Recipe;
use crate::{Result, Tensor, Tree};
pub(crate) use collect::needed_by_itself;

/// Computes every tensor of a tree in one pass, and returns the first error among them.
/// [`Absent`](Tensor::absent) gradients are skipped.
///
/// ```
/// # use tallow_core::*;
/// let x = Tensor::arange(4).exp();
/// let results = (x.sum(..), x.max(..));
/// eval(&results)?;
/// # Ok::<(), Error>(())
/// ```
pub fn eval(tree: &(impl Tree + ?Sized)) -> Result<()> {
    crate::transform::returned_error(tree)?;
    let mut tensors = tree.tensors();
    tensors.retain(|tensor| !tensor.is_absent());
    settle(&tensors);
    tensors.into_iter().try_for_each(Tensor::eval)
}

/// Leaves each root with a value or an error.
pub(crate) fn settle(roots: &[&Tensor]) {
    let evaluation = Evaluation::start();
    let mut graph = collect::collect(roots, &evaluation);
    epilogue::fuse(&mut graph);
    graph.run();
}

/// Marks a running evaluation. They nest when a step is itself computed by tensor ops.
struct Evaluation {
    id: u64,
}

thread_local! {
    static RUNNING: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

impl Evaluation {
    fn start() -> Evaluation {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        RUNNING.with_borrow_mut(|running| running.push(id));
        Evaluation { id }
    }

    /// Whether that evaluation can't go on until this one ends, so that waiting for it would never end.
    fn is_nested_in(&self, other: u64) -> bool {
        RUNNING.with_borrow(|running| running.contains(&other))
    }
}

impl Drop for Evaluation {
    fn drop(&mut self) {
        RUNNING.with_borrow_mut(Vec::pop);
    }
}

/// The work of one evaluation. Steps come after those that they depend on.
struct Graph {
    steps: Vec<Step>,
    slots: Vec<Slot>,
}

/// One kernel call. Its inputs and its output are indices of slots.
struct Step {
    node: Tensor,
    recipe: Recipe,
    epilogue: Epilogue,
    inputs: SmallVec<[usize; 3]>,
    output: usize,
    /// Whether anything outside this evaluation holds the node, so that it must be given its value.
    is_observed: bool,
}

/// A place for a value, emptied by its last reader so that the buffer can be reused.
#[derive(Default)]
struct Slot {
    value: Option<Result<Value>>,
    readers: usize,
}
