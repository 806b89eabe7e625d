//! Evaluation: pending nodes become a graph, which is fused and then run.

mod claims;
mod collect;
mod immediate;
mod sync;

use crate::array::{Array, Value};
use crate::backend::gpu;
use crate::graph::{Graph, Id, Machine, passes};
use crate::{Error, ErrorKind, Result, Tensor, Tree};
use claims::Evaluation;
pub(crate) use claims::Progress;
pub(crate) use collect::needed_by_itself;
pub(crate) use immediate::{arithmetic_now, compute_now};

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
    let pending: Vec<_> = roots.iter().copied().filter(|root| !root.0.is_settled()).collect();
    if !pending.is_empty() {
        let evaluation = Evaluation::start();
        collect::collect(&pending, &evaluation).run();
    }
}

/// The work of one evaluation.
struct Work {
    graph: Graph,
    /// The values that were already computed.
    leaves: Vec<(Id, Result<Array>)>,
    /// The claimed nodes that something outside the graph holds, which must be given their values.
    observed: Vec<(Id, Tensor)>,
}

impl Work {
    fn run(mut self) {
        passes::fuse(&mut self.graph);
        let mut machine = Machine::new(self.graph.reader_counts());
        self.leaves.drain(..).for_each(|(id, value)| machine.write(id, value));
        let _batch = gpu::batch(false);
        machine.run(&self.graph);
        for (id, Tensor(node)) in self.observed.drain(..) {
            node.settle(match &node.several {
                None => machine.read(id).map(Value::One),
                Some(specs) => (id..)
                    .take(specs.len())
                    .map(|id| machine.read(id))
                    .collect::<Result<_>>()
                    .map(Value::Several),
            });
        }
    }
}

/// After a panic in a kernel or a custom op, other threads must not wait for ever on the claimed nodes.
impl Drop for Work {
    fn drop(&mut self) {
        for (_, Tensor(node)) in &self.observed {
            node.settle(Err(Error::new(ErrorKind::InvalidInput, "its evaluation panicked")));
        }
    }
}
