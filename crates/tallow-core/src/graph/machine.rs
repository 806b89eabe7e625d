//! Running a graph's steps in order.

use tracing::span::EnteredSpan;

use super::{Graph, Id, Op, Step};
use crate::array::Array;
use crate::array::arena::{self, Admission};
use crate::backend::{Chain, Inputs, Kernel, Outputs, Stage};
use crate::group::link;
use crate::primitive::{Fused, Primitive};
use crate::{DType, Device, LayerPath, Result, Tensor};

/// The values of one run. It can be used again, and then allocates nothing.
///
/// A value gives up its buffer to its last reader, so that a kernel that finds an input with no other owner can
/// overwrite it. A step that fails gives its error to the values that depend on it, and the rest still run.
pub(crate) struct Machine {
    values: Vec<Option<Result<Array>>>,
    readers: Vec<u32>,
    inputs: Inputs,
    outputs: Inputs,
}

impl Machine {
    /// A machine for a graph with these [reader counts](Graph::reader_counts).
    pub fn new(readers: Vec<u32>) -> Machine {
        let values = std::iter::repeat_with(|| None).take(readers.len()).collect();
        Machine { values, readers, inputs: Inputs::new(), outputs: Inputs::new() }
    }

    /// Starts another run of the same graph. The values that still had a reader stay.
    pub fn restart(&mut self, readers: &[u32]) {
        self.readers.copy_from_slice(readers);
    }

    #[inline(always)]
    pub fn write(&mut self, id: Id, value: Result<Array>) {
        if self.readers[id as usize] > 0 {
            self.values[id as usize] = Some(value);
        }
    }

    fn write_all(&mut self, step: &Step, results: Outputs) {
        step.outputs.iter().zip(results).for_each(|(&id, result)| self.write(id, Ok(result)));
    }

    #[inline]
    pub fn read(&mut self, id: Id) -> Result<Array> {
        let (value, readers) = (&mut self.values[id as usize], &mut self.readers[id as usize]);
        *readers -= 1;
        if *readers == 0 { value.take() } else { value.clone() }.expect("steps come after their inputs")
    }

    pub fn run(&mut self, graph: &Graph) {
        for step in &graph.steps {
            if self.take_view(graph, step).is_some() {
                continue;
            }
            let _arena = arena::admit(step.admission);
            if let Err(error) = self.run_step(graph, step) {
                let error = step.origin.call.blame(error);
                step.outputs.iter().for_each(|&id| self.write(id, Err(error.clone())));
            }
            self.inputs.clear();
            if step.admission == Admission::Small {
                self.move_out_of_arena(graph, step);
            }
        }
    }

    /// Here and not when the plan ends, so that views of a result share one copy.
    fn move_out_of_arena(&mut self, graph: &Graph, step: &Step) {
        let _outside = arena::admit(Admission::None);
        for &id in step.outputs.iter().filter(|&&id| graph.escapes[id as usize]) {
            let value = &mut self.values[id as usize];
            if value.as_ref().is_some_and(|value| value.as_ref().is_ok_and(|x| x.buffer.is_in_arena())) {
                *value = value.take().map(|value| value?.out_of_arena());
            }
        }
    }

    /// Runs a step that only changes a layout. Half of a model's steps do, and they need no back end.
    #[inline]
    fn take_view(&mut self, graph: &Graph, step: &Step) -> Option<()> {
        let (Op::One(Primitive::View(view)), Device::Cpu) = (&step.op, step.device) else { return None };
        let (input, output) = (step.inputs[0] as usize, step.outputs[0]);
        let Some(Ok(x)) = &mut self.values[input] else { return None };
        let (layout, dtype) = (x.layout.under(view, &graph.spec(output).shape.sizes().ok()?)?, x.dtype);
        self.readers[input] -= 1;
        let buffer = if self.readers[input] == 0 { std::mem::take(&mut x.buffer) } else { x.buffer.clone() };
        self.write(output, Ok(Array { buffer, layout, dtype }));
        Some(())
    }

    /// Like `read`, into the next kernel's inputs, which spares two copies.
    #[inline]
    fn pass_on(&mut self, id: Id) -> Result<()> {
        let Some(Ok(x)) = &mut self.values[id as usize] else { return self.read(id).map(drop) };
        let readers = &mut self.readers[id as usize];
        *readers -= 1;
        let buffer = if *readers == 0 { std::mem::take(&mut x.buffer) } else { x.buffer.clone() };
        self.inputs.push(Array { buffer, layout: x.layout.clone(), dtype: x.dtype });
        Ok(())
    }

    #[inline]
    fn run_step(&mut self, graph: &Graph, step: &Step) -> Result<()> {
        if let Op::Chain(chain) = &step.op {
            return self.run_chain(graph, step, chain);
        }
        for &id in &step.inputs {
            self.pass_on(id).inspect_err(|error| {
                if let Some(Primitive::Collective(collective)) = step.primitive() {
                    link::fail(collective, error);
                }
            })?;
        }
        let result = match &step.op {
            Op::One(primitive) => self.run_primitive(graph, step, primitive, &[]),
            Op::Product(product) => self.run_primitive(graph, step, &product.0, &product.1),
            Op::Convolutions(convolutions) => {
                let _span = span(step);
                convolutions.run(&mut self.inputs, &graph.spec(step.outputs[0]).shape.sizes()?)
            }
            Op::Several(primitive) => {
                let _span = span(step);
                let results = step.device.backend().run_several(primitive, &mut self.inputs);
                let results = results.unwrap_or_else(|| self.run_definition(step, |x| primitive.define(x)));
                return results.map(|results| self.write_all(step, results));
            }
            Op::Siblings(siblings) => {
                let (_span, mut results) = (span(step), Outputs::new());
                for &id in &step.outputs {
                    results.push(Array::stale(DType::F32, &graph.spec(id).shape.sizes()?)?);
                }
                return siblings.run(&mut self.inputs, &mut results).map(|()| self.write_all(step, results));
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
        backend.run(
            &Kernel { primitive, epilogue, shape: &shape, dtype: spec.dtype, call: step.origin.call },
            &mut self.inputs,
        )
    }

    /// A failed input is replaced by zeros, since some of the chain's results may not depend on it.
    fn run_chain(&mut self, graph: &Graph, step: &Step, chain: &Chain) -> Result<()> {
        let (_span, mut failures) = (span(step), Vec::new());
        for (position, &id) in step.inputs.iter().enumerate() {
            if let Err(error) = self.pass_on(id) {
                failures.push((position, error));
                self.inputs.push(Array::uniform(
                    &[0; 8],
                    graph.spec(id).dtype,
                    &graph.spec(id).shape.sizes()?,
                )?);
            }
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
    ) -> Result<Outputs> {
        let inputs: Vec<_> =
            self.inputs.drain(..).map(|input| Tensor::computed(input, step.device)).collect();
        let outputs = step.origin.serve(|| define(&inputs))?;
        drop(inputs);
        crate::eval(&outputs)?;
        outputs.iter().map(Tensor::stored).collect()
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
