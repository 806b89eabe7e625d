//! A chain as one generated kernel. It takes any dtypes, and rounds after each link as separate steps would.

use smallvec::SmallVec;
use tallow_gpu::Formula;

use super::context::Context;
use super::lower::Lowering;
use super::{Stop, names};
use crate::backend::{Backend, Inputs, Kernel, Link, Outputs};
use crate::per_axis::PerAxis;
use crate::primitive::Primitive;
use crate::tensor::Call;
use crate::{DType, Device, Result};

#[derive(Debug)]
pub(crate) struct Chain {
    device: Device,
    inputs: usize,
    /// Each with its operands and its result's dtype.
    links: Vec<(Primitive, SmallVec<[usize; 3]>, DType)>,
    results: Vec<usize>,
    /// All of the links but a final reduction, whose operand is then the result.
    formula: Formula,
}

impl Chain {
    pub fn new(device: Device, inputs: usize, links: &[Link], results: &[usize]) -> Chain {
        let (elementwise, given) = match links.split_last() {
            Some((Link { primitive: Primitive::Reduce(_), operands, .. }, rest)) => (rest, &operands[..]),
            _ => (links, results),
        };
        let operation =
            |link: &Link| (names::operation(link.primitive, &link.operands), names::dtype(link.dtype));
        let formula =
            Formula { operations: elementwise.iter().map(operation).collect(), results: given.to_vec() };
        let links =
            links.iter().map(|link| (link.primitive.clone(), link.operands.clone(), link.dtype)).collect();
        Chain { device, inputs, links, results: results.to_vec(), formula }
    }

    pub fn depends_on(&self, output: usize, input: usize) -> bool {
        let mut depends: Vec<_> = (0..self.inputs).map(|value| value == input).collect();
        self.links.iter().for_each(|link| depends.push(link.1.iter().any(|&operand| depends[operand])));
        depends[self.results[output]]
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.links.iter().map(|link| link.0.name()).collect()
    }

    pub fn run(&self, inputs: &mut Inputs, outputs: &mut Inputs) -> Result<()> {
        let (context, shape) = (Context::of(self.device)?, PerAxis::from_slice(inputs[0].shape()));
        inputs.iter_mut().for_each(|input| input.layout = input.layout.broadcast(&shape));
        let fused =
            (!shape.contains(&0)).then(|| context.outcome(self.launch(context, inputs)).ok()).flatten();
        outputs.extend(fused.unwrap_or_else(|| self.run_each_link(context, inputs, &shape))?);
        Ok(())
    }

    fn launch(&self, context: &Context, inputs: &Inputs) -> Result<Outputs, Stop> {
        let lowering = Lowering::new(context, inputs)?;
        let (gpu, operands) = (lowering.gpu, &lowering.operands);
        let results = match self.links.last() {
            Some((Primitive::Reduce(reduce), ..)) => {
                vec![gpu.reduce(names::reduction(reduce.reduction), &reduce.axes, &self.formula, operands)?]
            }
            _ => gpu.map(&self.formula, operands)?,
        };
        lowering.keep(
            results.into_iter().zip(self.results.iter().map(|&result| self.links[result - self.inputs].2)),
        )
    }

    /// For a chain with more operands than a kernel can bind, or with a link that only the CPU can do.
    fn run_each_link(&self, context: &Context, inputs: &mut Inputs, shape: &[usize]) -> Result<Outputs> {
        let mut values: Vec<_> = inputs.drain(..).collect();
        for (primitive, operands, dtype) in &self.links {
            let mut shape = PerAxis::from_slice(shape);
            if let Primitive::Reduce(reduce) = primitive {
                reduce.axes.iter().for_each(|&axis| shape[axis] = 1);
            }
            let kernel =
                Kernel { primitive, epilogue: &[], shape: &shape, dtype: *dtype, call: Call::current() };
            values.push(
                context
                    .run(&kernel, &mut operands.iter().map(|&operand| values[operand].clone()).collect())?,
            );
        }
        Ok(self.results.iter().map(|&result| values[result].clone()).collect())
    }
}
