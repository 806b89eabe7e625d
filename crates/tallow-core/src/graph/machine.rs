//! Running a graph's steps in order.

use tracing::span::EnteredSpan;

use super::{Graph, Id, Op, Step};
use crate::array::{Array, arena};
use crate::backend::{Chain, Inputs, Kernel, Stage};
use crate::primitive::{Fused, Primitive};
use crate::{LayerPath, Result, Tensor};

/// The values of one run. It can be used again, and then allocates nothing.
///
/// A value is dropped by its last reader, so that a kernel that finds an input with no other owner can
/// overwrite it. A step that fails gives its error to the values that depend on it, and the rest still run.
#[derive(Default)]
pub(crate) struct Machine {
    values: Vec<Option<Result<Array>>>,
    readers: Vec<u32>,
    inputs: Inputs,
    outputs: Inputs,
}

impl Machine {
    /// Starts a run of a graph with these [reader counts](Graph::reader_counts).
    pub fn reset(&mut self, readers: &[u32]) {
        self.values.clear();
        self.values.resize_with(readers.len(), || None);
        self.readers.clear();
        self.readers.extend_from_slice(readers);
    }

    #[inline]
    pub fn write(&mut self, id: Id, value: Result<Array>) {
        if self.readers[id as usize] > 0 {
            self.values[id as usize] = Some(value);
        }
    }

    #[inline]
    pub fn read(&mut self, id: Id) -> Result<Array> {
        let (value, readers) = (&mut self.values[id as usize], &mut self.readers[id as usize]);
        *readers -= 1;
        if *readers == 0 { value.take() } else { value.clone() }.expect("steps come after their inputs")
    }

    pub fn run(&mut self, graph: &Graph) {
        for step in &graph.steps {
            let _arena = arena::admit(step.is_temporary);
            if let Err(error) = self.run_step(graph, step) {
                let error = step.origin.call.blame(error);
                step.outputs.iter().for_each(|&id| self.write(id, Err(error.clone())));
            }
            self.inputs.clear();
        }
    }

    #[inline]
    fn run_step(&mut self, graph: &Graph, step: &Step) -> Result<()> {
        if let Op::Chain(chain) = &step.op {
            return self.run_chain(graph, step, chain);
        }
        for &id in &step.inputs {
            let input = self.read(id)?;
            self.inputs.push(input);
        }
        let result = match &step.op {
            Op::One(primitive) => self.run_primitive(graph, step, primitive, &[]),
            Op::Product(product) => self.run_primitive(graph, step, &product.0, &product.1),
            Op::Several(primitive) => {
                let _span = span(step);
                let results = step.device.backend().run_several(primitive, &mut self.inputs);
                let results = results
                    .unwrap_or_else(|| self.run_definition(step, |inputs| primitive.define(inputs)))?;
                step.outputs.iter().zip(results).for_each(|(&id, result)| self.write(id, Ok(result)));
                return Ok(());
            }
            Op::Chain(_) => unreachable!("chains were run above"),
        };
        self.write(step.outputs[0], Ok(result?));
        Ok(())
    }

    #[inline]
    fn run_primitive(
        &mut self,
        graph: &Graph,
        step: &Step,
        primitive: &Primitive,
        epilogue: &[Stage],
    ) -> Result<Array> {
        let (spec, backend) = (graph.spec(step.outputs[0]), step.device.backend());
        if let Primitive::Fused(fused) = primitive
            && !backend.has_kernel(fused, spec.dtype)
        {
            if let Fused::Attention(attention) = fused {
                attention.boundaries(&self.inputs)?;
            }
            return Ok(self.run_definition(step, |inputs| Ok(vec![fused.decompose(inputs)]))?.remove(0));
        }
        let (_span, shape) = (span(step), spec.shape.sizes()?);
        backend.run(&Kernel { primitive, epilogue, shape: &shape, dtype: spec.dtype }, &mut self.inputs)
    }

    /// A failed input is replaced by zeros, since some of the chain's results may not depend on it.
    fn run_chain(&mut self, graph: &Graph, step: &Step, chain: &Chain) -> Result<()> {
        let (_span, mut failures) = (span(step), Vec::new());
        for (position, &id) in step.inputs.iter().enumerate() {
            let input = self.read(id).or_else(|error| {
                failures.push((position, error));
                Array::uniform(&[0; 8], graph.spec(id).dtype, &graph.spec(id).shape.sizes()?)
            })?;
            self.inputs.push(input);
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        chain.run(&mut self.inputs, &mut outputs)?;
        for (output, (&id, result)) in step.outputs.iter().zip(outputs.drain(..)).enumerate() {
            let failure = failures.iter().find(|(input, _)| chain.depends_on(output, *input));
            self.write(id, failure.map_or(Ok(result), |(_, error)| Err(error.clone())));
        }
        self.outputs = outputs;
        Ok(())
    }

    /// Computes the step as tensor ops, in an evaluation of their own.
    fn run_definition(
        &mut self,
        step: &Step,
        define: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Array>> {
        let inputs: Vec<_> =
            self.inputs.drain(..).map(|input| Tensor::computed(input, step.device)).collect();
        let outputs = step.origin.serve(|| define(&inputs))?;
        drop(inputs);
        crate::eval(&outputs)?;
        outputs.iter().map(Tensor::array).collect()
    }
}

#[inline]
fn span(step: &Step) -> EnteredSpan {
    kernel_span(step.op.name(), step.origin.layer.as_ref())
}

#[inline]
pub(crate) fn kernel_span(op: &'static str, layer: Option<&LayerPath>) -> EnteredSpan {
    tracing::trace_span!(target: "tallow::kernel", "kernel", op, layer = layer.map_or("", LayerPath::as_str))
        .entered()
}
