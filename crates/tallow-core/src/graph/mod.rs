//! The form in which work is rewritten and run: a list of steps over numbered values.
//!
//! Plain evaluation makes one from pending nodes, and `compile` from a trace. Both then go the same road:
//! passes, and the machine that calls the back ends.

mod machine;
pub(crate) mod passes;
mod print;
mod record;

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::array::arena::Admission;
use crate::backend::{Chain, Convolutions, Epilogue, Siblings, Stage};
use crate::primitive::{Multi, Primitive};
use crate::shape::Spec;
use crate::tensor::Origin;
use crate::{Device, Dim, Tensor};
pub(crate) use machine::{Machine, kernel_span};

/// A value's place in [`Graph::specs`].
pub(crate) type Id = u32;
pub(crate) type Ids = SmallVec<[Id; 4]>;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub specs: Vec<Spec>,
    pub inputs: Vec<Id>,
    pub constants: BTreeMap<Id, Tensor>,
    /// Each comes after the steps that make its inputs.
    pub steps: Vec<Step>,
    pub outputs: Vec<Id>,
    /// For each value of a plan, whether its buffer may end up in an output.
    pub escapes: Vec<bool>,
}

/// One call to a back end.
#[derive(Clone)]
pub(crate) struct Step {
    pub op: Op,
    pub inputs: Ids,
    pub outputs: Ids,
    pub device: Device,
    pub origin: Origin,
    pub admission: Admission,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    One(Primitive),
    Several(Multi),
    /// A product or a convolution, with what follows it. The epilogue's inputs come last.
    Product(Box<(Primitive, Epilogue)>),
    Chain(Arc<Chain>),
    Convolutions(Convolutions),
    Siblings(Siblings),
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Op::One(primitive) => primitive.name(),
            Op::Several(primitive) => primitive.name(),
            Op::Product(product) => product.0.name(),
            Op::Chain(_) => "chain",
            Op::Convolutions(_) => "conv",
            Op::Siblings(_) => "qmatmul",
        }
    }

    /// The primitive of a step that has just one, with what follows it.
    pub fn with_epilogue(&self) -> Option<(&Primitive, &[Stage])> {
        match self {
            Op::One(primitive) => Some((primitive, &[])),
            Op::Product(product) => Some((&product.0, &product.1)),
            _ => None,
        }
    }

    pub fn for_each_size(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        match self {
            Op::One(primitive) => primitive.for_each_size(visit),
            Op::Product(product) => product.0.for_each_size(visit),
            Op::Convolutions(convolutions) => convolutions.for_each_size(visit),
            Op::Several(_) | Op::Chain(_) | Op::Siblings(_) => {}
        }
    }
}

impl Step {
    #[inline]
    pub fn new(op: Op, inputs: Ids, outputs: Ids, device: Device, origin: Origin) -> Step {
        Step { op, inputs, outputs, device, origin, admission: Admission::None }
    }

    #[inline]
    pub fn primitive(&self) -> Option<&Primitive> {
        if let Op::One(primitive) = &self.op { Some(primitive) } else { None }
    }

    /// Whether passes must neither drop, share nor fold it.
    pub fn has_effect(&self) -> bool {
        self.primitive().is_some_and(Primitive::has_effect)
    }
}

impl Graph {
    #[inline]
    pub fn add_value(&mut self, spec: Spec) -> Id {
        self.specs.push(spec);
        self.specs.len() as Id - 1
    }

    #[inline]
    pub fn spec(&self, id: Id) -> &Spec {
        &self.specs[id as usize]
    }

    /// How many times each value is read. Being an output counts as a read.
    pub fn reader_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.specs.len()];
        self.steps
            .iter()
            .flat_map(|step| &step.inputs)
            .chain(&self.outputs)
            .for_each(|&id| counts[id as usize] += 1);
        counts
    }

    /// Lets `visit` change every size, in the values' shapes and in the steps.
    pub fn for_each_size(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        self.specs.iter_mut().flat_map(|spec| spec.shape.iter_mut()).for_each(&mut *visit);
        self.steps.iter_mut().for_each(|step| step.op.for_each_size(visit));
    }
}
