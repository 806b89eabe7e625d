//! Running the steps in order.

use super::{Graph, Slot, Step};
use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::primitive::{Fused, Primitive};
use crate::{Error, ErrorKind, LayerPath, Result, Tensor};

impl Graph {
    pub(super) fn run(mut self) {
        for step in &self.steps {
            let outcome = step.run(&mut self.slots).map_err(|error| step.call.blame(error));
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

/// After a panic in a kernel, other threads must not wait for ever on the nodes that were claimed.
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
    fn read(&mut self) -> Result<Array> {
        self.readers -= 1;
        let value = if self.readers == 0 { self.value.take() } else { self.value.clone() };
        value.expect("steps come after their inputs")
    }
}

impl Step {
    #[inline]
    fn run(&self, slots: &mut [Slot]) -> Result<Array> {
        let mut inputs = Inputs::new();
        for &input in &self.inputs {
            inputs.push(slots[input].read()?);
        }
        let (spec, backend) = (self.node.spec()?, self.node.device().backend());
        if let Primitive::Fused(fused) = &self.primitive
            && !backend.has_kernel(fused, spec.dtype)
        {
            return self.run_decomposed(fused, inputs);
        }
        let _span = tracing::trace_span!(
            target: "tallow::kernel",
            "kernel",
            op = self.primitive.name(),
            layer = self.layer.as_ref().map_or("", LayerPath::as_str),
        )
        .entered();
        let shape = spec.shape.sizes()?;
        let kernel =
            Kernel { primitive: &self.primitive, epilogue: &self.epilogue, shape: &shape, dtype: spec.dtype };
        backend.run(&kernel, &mut inputs)
    }

    fn run_decomposed(&self, fused: &Fused, inputs: Inputs) -> Result<Array> {
        if let Fused::Attention(attention) = fused {
            attention.boundaries(&inputs)?;
        }
        let _layer = self.layer.as_ref().map(crate::layer::resume);
        let inputs: Vec<_> =
            inputs.into_iter().map(|input| Tensor::computed(input, self.node.device())).collect();
        self.call.serve(|| fused.decompose(&inputs).array())
    }
}
