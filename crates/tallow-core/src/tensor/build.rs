//! Making nodes.

use smallvec::{SmallVec, smallvec};
use triomphe::Arc;

use super::{Backlog, Node, Origin, Recipe};
use crate::array::Array;
use crate::eval::compute_now;
use crate::primitive::{Identity, Multi, Operation, Primitive};
use crate::shape::Spec;
use crate::trace::{Entry, Traces};
use crate::{DType, Device, Error, Result, Tensor, dim};

impl Tensor {
    /// The node that applies `primitive` to `inputs`, or the first error among them.
    #[inline]
    pub(crate) fn apply(primitive: impl Into<Primitive>, inputs: &[&Tensor]) -> Result<Tensor> {
        Tensor::apply_with(primitive.into(), inputs, |_| ())
    }

    /// Like `apply`, letting `adjust` change the node of an identity before anything else sees it.
    pub(crate) fn apply_with(
        mut primitive: Primitive,
        inputs: &[&Tensor],
        adjust: impl FnOnce(&mut Node),
    ) -> Result<Tensor> {
        let spec = primitive.infer(&specs_of(inputs)?)?;
        let mut traces = Traces::of(inputs)?;
        if dim::are_any_named() {
            // A node made from a named size belongs to that size's trace, even if it has no inputs.
            primitive.for_each_size(&mut |size| size.traces().for_each(|named| traces = traces.with(&named)));
        }
        let has_effect = primitive.has_effect();
        if has_effect {
            // A function that is recorded must have its effects whenever it runs, even those that need no argument.
            traces = traces.with(&Traces::recording());
        }
        if traces.is_empty()
            && let Some(array) = compute_now(&primitive, &spec, inputs)
        {
            return Ok(Tensor::computed_as(spec, array));
        }
        Device::check_inputs(inputs)?;
        let recipe = Recipe::new(Operation::One(primitive), inputs);
        let recorded = (!traces.is_empty()).then(|| (traces.clone(), recipe.clone()));
        let mut node = Node::pending(spec, traces, recipe);
        adjust(&mut node);
        let tensor = Tensor(Arc::new(node));
        match recorded {
            Some((traces, recipe)) => traces.record(&Entry { recipe, outputs: smallvec![tensor.clone()] }),
            None => tensor.limit_backlog(),
        }
        if has_effect && !tensor.is_symbolic() {
            // Waiting for a read would let ranks that read in different orders pair up the wrong collectives.
            let _ = tensor.eval();
        }
        Ok(tensor)
    }

    /// Applies a primitive with several outputs. One hidden node computes them all, and each output picks its own.
    pub(crate) fn apply_several(primitive: impl Into<Multi>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let primitive = primitive.into();
        let specs = primitive.infer(&specs_of(inputs)?)?;
        Device::check_inputs(inputs)?;
        let (traces, recipe) = (Traces::of(inputs)?, Recipe::new(Operation::Several(primitive), inputs));
        let nothing = Spec { shape: Default::default(), dtype: DType::Bool };
        let mut all = Node::pending(nothing, traces.clone(), recipe.clone());
        all.several = Some(specs[..].into());
        let all = Tensor(Arc::new(all));
        let output = |(index, spec)| {
            Tensor(Arc::new(Node::pending(
                spec,
                traces.clone(),
                Recipe::new(Operation::Output(index), &[&all]),
            )))
        };
        let outputs: Vec<_> = specs.into_iter().enumerate().map(output).collect();
        traces.record(&Entry { recipe, outputs: outputs[..].into() });
        outputs.iter().for_each(Tensor::limit_backlog);
        Ok(outputs)
    }

    #[inline]
    fn limit_backlog(&self) {
        if self.0.backlog().is_some_and(Backlog::is_full) && self.0.traces.is_empty() {
            // A failure stays in the node, for whoever reads it.
            let _ = self.eval();
        }
    }

    pub(crate) fn computed(array: Array, device: Device) -> Tensor {
        Tensor(Arc::new(Node::computed(device, array)))
    }

    /// A tensor on the CPU whose spec is known already.
    #[inline]
    pub(crate) fn computed_as(spec: Spec, array: Array) -> Tensor {
        Tensor(Arc::new(Node::computed_as(spec, Device::Cpu, array)))
    }

    /// A computed tensor with the device and the marks of `example`.
    pub(crate) fn computed_like(array: Array, example: &Tensor) -> Tensor {
        let mut node = Node::computed(example.device(), array);
        node.is_frozen = example.0.is_frozen;
        Tensor(Arc::new(node))
    }

    /// A tracer with no value, which stands in for `source`.
    pub(crate) fn placeholder(spec: Spec, source: &Tensor, traces: Traces) -> Tensor {
        let mut node = Node::unreadable(spec, source.device(), traces);
        node.is_frozen = source.0.is_frozen;
        Tensor(Arc::new(node))
    }
}

/// A tensor that carries `error`, so that a layer can report a mistake as the ops do.
impl From<Error> for Tensor {
    #[cold]
    fn from(error: Error) -> Tensor {
        Tensor(Arc::new(Node::failed(error)))
    }
}

#[inline]
fn specs_of<'a>(inputs: &[&'a Tensor]) -> Result<SmallVec<[&'a Spec; 4]>> {
    let mut specs = SmallVec::new();
    for input in inputs {
        specs.push(input.spec()?);
    }
    Ok(specs)
}

impl Recipe {
    #[inline]
    fn new(operation: Operation, inputs: &[&Tensor]) -> Recipe {
        let mut handles = SmallVec::new();
        inputs.iter().for_each(|&input| handles.push(input.clone()));
        Recipe { operation, inputs: handles, origin: Origin::current() }
    }

    #[inline]
    pub fn device(&self) -> Device {
        match self.operation {
            Operation::One(Primitive::Identity(Identity::Transfer(device))) => device,
            _ => self.inputs.iter().fold(Device::Cpu, |device, input| device.meet(input.device())),
        }
    }
}
