//! Running the steps in order.

use std::sync::Arc;

use super::{Graph, Slot, Step};
use crate::array::{Array, Value};
use crate::backend::{Inputs, Kernel};
use crate::primitive::{Fused, Multi, Operation, Primitive};
use crate::{Error, ErrorKind, LayerPath, Result, Tensor};

impl Graph {
    pub(super) fn run(mut self) {
        for step in &self.steps {
            let outcome = step.run(&mut self.slots).map_err(|error| step.recipe.call.blame(error));
            if step.is_observed {
                step.node.0.settle(outcome.clone());
            }
            let slot = &mut self.slots[step.output];
            if slot.readers > 0 {
                slot.value = Some(outcome);
            }
        }
    }
}

/// After a panic in a kernel or a custom op, other threads must not wait for ever on the claimed nodes.
impl Drop for Graph {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for step in self.steps.iter().filter(|step| !step.node.0.is_settled()) {
                step.node.0.settle(Err(Error::new(ErrorKind::InvalidInput, "its evaluation panicked")));
            }
        }
    }
}

impl Slot {
    #[inline]
    fn read(&mut self) -> Result<Value> {
        self.readers -= 1;
        let value = if self.readers == 0 { self.value.take() } else { self.value.clone() };
        value.expect("steps come after their inputs")
    }
}

impl Step {
    #[inline]
    fn run(&self, slots: &mut [Slot]) -> Result<Value> {
        let mut read_inputs = || -> Result<Inputs> {
            let mut inputs = Inputs::new();
            for &input in &self.inputs {
                inputs.push(slots[input].read()?.into_output(0));
            }
            Ok(inputs)
        };
        match &self.recipe.operation {
            Operation::One(primitive) => self.run_one(primitive, read_inputs()?).map(Value::One),
            Operation::Several(primitive) => self.run_several(primitive, read_inputs()?).map(Value::Several),
            Operation::Output(index) => Ok(Value::One(slots[self.inputs[0]].read()?.into_output(*index))),
        }
    }

    #[inline]
    fn run_one(&self, primitive: &Primitive, mut inputs: Inputs) -> Result<Array> {
        let (spec, backend) = (self.node.spec()?, self.node.device().backend());
        if let Primitive::Fused(fused) = primitive
            && !backend.has_kernel(fused, spec.dtype)
        {
            if let Fused::Attention(attention) = fused {
                attention.boundaries(&inputs)?;
            }
            return Ok(self.run_definition(inputs, |inputs| Ok(vec![fused.decompose(inputs)]))?.remove(0));
        }
        let (_span, shape) = (self.span(primitive.name()), spec.shape.sizes()?);
        backend.run(
            &Kernel { primitive, epilogue: &self.epilogue, shape: &shape, dtype: spec.dtype },
            &mut inputs,
        )
    }

    fn run_several(&self, primitive: &Multi, mut inputs: Inputs) -> Result<Arc<[Array]>> {
        let _span = self.span(primitive.name());
        let outputs = match self.node.device().backend().run_several(primitive, &mut inputs) {
            Some(outputs) => outputs,
            None => self.run_definition(inputs, |inputs| primitive.define(inputs)),
        };
        outputs.map(Arc::from)
    }

    /// Computes the step as tensor ops, in an evaluation of their own.
    fn run_definition(
        &self,
        inputs: Inputs,
        define: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Array>> {
        let _layer = self.recipe.layer.as_ref().map(crate::layer::resume);
        let inputs: Vec<_> =
            inputs.into_iter().map(|input| Tensor::computed(input, self.node.device())).collect();
        let outputs = self.recipe.call.serve(|| define(&inputs))?;
        drop(inputs);
        crate::eval(&outputs)?;
        outputs.iter().map(Tensor::array).collect()
    }

    #[inline]
    fn span(&self, op: &'static str) -> tracing::span::EnteredSpan {
        let layer = || self.recipe.layer.as_ref().map_or("", LayerPath::as_str);
        tracing::trace_span!(target: "tallow::kernel", "kernel", op, layer = layer()).entered()
    }
}
