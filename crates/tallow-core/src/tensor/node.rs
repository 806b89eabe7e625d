//! A graph node: what is known of it at once, and its recipe until it has an outcome.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;
use triomphe::Arc;

use super::{Backlog, Origin};
use crate::array::{Array, Value};
use crate::eval::Progress;
use crate::primitive::Operation;
use crate::shape::Spec;
use crate::trace::Traces;
use crate::{Device, Error, Result, Tensor};

pub(crate) struct Node {
    pub spec: Result<Spec>,
    /// Set for a node with several outputs, whose own `spec` means nothing.
    pub several: Option<Box<[Spec]>>,
    pub device: Device,
    pub traces: Traces,
    pub is_frozen: bool,
    /// Larger than that of every node made before it, its inputs included.
    pub sequence: u64,
    backlog: Backlog,
    pub progress: Progress<Recipe, Outcome>,
}

/// How to compute a node.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub operation: Operation,
    pub inputs: SmallVec<[Tensor; 2]>,
    pub origin: Origin,
}

/// `None` marks a stand-in under a transform such as `vmap`. What made it is on that transform's tape.
pub(crate) type Outcome = Option<Result<Value>>;

impl Node {
    #[inline]
    fn new(spec: Result<Spec>, device: Device, traces: Traces, progress: Progress<Recipe, Outcome>) -> Node {
        Node {
            spec,
            several: None,
            device,
            traces,
            is_frozen: false,
            sequence: 0,
            backlog: Backlog::default(),
            progress,
        }
    }

    #[inline]
    pub(super) fn pending(spec: Spec, traces: Traces, recipe: Recipe) -> Node {
        static SEQUENCE: AtomicU64 = AtomicU64::new(0);
        if !traces.have_values() {
            return Node::unreadable(spec, recipe.device(), traces);
        }
        let backlog = Backlog::after(recipe.inputs.iter().filter_map(|input| input.0.backlog()));
        let mut node = Node::new(Ok(spec), recipe.device(), traces, Progress::pending(recipe));
        (node.backlog, node.sequence) = (backlog, SEQUENCE.fetch_add(1, Ordering::Relaxed));
        node
    }

    pub fn unreadable(spec: Spec, device: Device, traces: Traces) -> Node {
        Node::new(Ok(spec), device, traces, Progress::Given(None))
    }

    pub fn computed(device: Device, array: Array) -> Node {
        let spec =
            Spec { shape: array.shape().iter().map(|&size| size.into()).collect(), dtype: array.dtype };
        Node::computed_as(spec, device, array)
    }

    #[inline]
    pub fn computed_as(spec: Spec, device: Device, array: Array) -> Node {
        Node::new(Ok(spec), device, Traces::default(), Progress::Given(Some(Ok(Value::One(array)))))
    }

    pub fn failed(error: Error) -> Node {
        Node::new(Err(error.clone()), Device::Cpu, Traces::default(), Progress::Given(Some(Err(error))))
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.progress.is_settled()
    }

    #[inline]
    pub(super) fn backlog(&self) -> Option<Backlog> {
        (!self.is_settled()).then_some(self.backlog)
    }

    pub fn backlog_size(&self) -> usize {
        self.backlog.size()
    }

    /// The spec of each output.
    #[inline]
    pub fn specs(&self) -> &[Spec] {
        self.several.as_deref().unwrap_or(self.spec.as_ref().map_or(&[], std::slice::from_ref))
    }

    pub fn has_value(&self) -> bool {
        self.progress.with_outcome(|outcome| outcome.as_ref().map(Result::is_ok)) == Some(true)
    }

    /// The value, if the node has one.
    #[inline]
    pub fn computed_array(&self) -> Option<Array> {
        self.with_array(|array| Some(array.clone()))
    }

    /// Lends the value, if the node has one. `read` must not touch any node.
    #[inline]
    pub fn with_array<R>(&self, read: impl FnOnce(&Array) -> Option<R>) -> Option<R> {
        self.progress.with_outcome(|outcome| match outcome {
            Some(Ok(Value::One(array))) => read(array),
            _ => None,
        })
    }

    /// The value or the error, if the node has been computed.
    pub fn outcome(&self) -> Option<Result<Value>> {
        self.progress.with_outcome(|outcome| Some(self.result(outcome.clone())))
    }

    #[inline]
    pub fn result(&self, outcome: Outcome) -> Result<Value> {
        outcome.unwrap_or_else(|| Err(self.traces.why_unreadable()))
    }

    pub fn settle(&self, result: Result<Value>) {
        self.progress.settle(Some(result));
    }

    #[inline]
    fn inputs_mut(&mut self) -> Option<&mut SmallVec<[Tensor; 2]>> {
        self.progress.recipe_mut().map(|recipe| &mut recipe.inputs)
    }
}

/// Drops a chain of any length without recursion.
impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        let Some(orphans) = self.inputs_mut() else { return };
        while let Some(Tensor(input)) = orphans.pop() {
            if let Some(inputs) = Arc::into_unique(input).as_deref_mut().and_then(Node::inputs_mut) {
                orphans.append(inputs);
            }
        }
    }
}
