//! Any number of elementwise operations as one kernel, and the copies that are its simplest case.

use super::scalar::{Binary, Unary, binary, cast, unary};
use crate::array::row_major;
use crate::language::{Type, Value};
use crate::launch::{Launch, Port};
use crate::{Array, DType, Gpu, Result, Source};

/// One operation of a [`Formula`]. Its operands count the formula's inputs, and then the earlier operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operation {
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// A condition, the value if it holds, and the value if not.
    Select(usize, usize, usize),
    Cast(usize),
}

/// A function of the elements that several arrays have at one index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    /// Each with the dtype of its result, to which that is rounded.
    pub operations: Vec<(Operation, DType)>,
    /// Counted as operands are.
    pub results: Vec<usize>,
}

impl Formula {
    /// Gives its only input.
    pub fn identity() -> Formula {
        Formula { operations: Vec::new(), results: vec![0] }
    }

    pub(super) fn dtype_of(&self, value: usize, inputs: &[Array]) -> DType {
        inputs.get(value).map_or_else(|| self.operations[value - inputs.len()].1, |input| input.dtype)
    }

    pub(super) fn evaluate(&self, inputs: &[Port], indices: &[Value]) -> Vec<Value> {
        let load = |(input, &index): (&Port, _)| (input.load(index), input.dtype);
        let mut values: Vec<_> = inputs.iter().zip(indices).map(load).collect();
        for &(operation, dtype) in &self.operations {
            let value = match operation {
                Operation::Unary(function, x) => unary(function, values[x].0, dtype),
                Operation::Binary(function, a, b) => binary(function, values[a].0, values[b].0, values[a].1),
                Operation::Select(condition, a, b) => {
                    values[condition].0.is(0).select(values[b].0, values[a].0)
                }
                Operation::Cast(x) => cast(values[x].0, values[x].1, dtype),
            };
            values.push((value, dtype));
        }
        self.results.iter().map(|&result| values[result].0).collect()
    }
}

impl Gpu {
    /// The formula's results for inputs of one shape.
    pub fn map(&'static self, formula: &Formula, inputs: &[Array]) -> Result<Vec<Array>> {
        let output = |&result: &usize| self.array(formula.dtype_of(result, inputs), &inputs[0].shape);
        let outputs = formula.results.iter().map(output).collect::<Result<Vec<_>>>()?;
        self.map_into(formula, inputs, &outputs).map(|()| outputs)
    }

    fn map_into(&'static self, formula: &Formula, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let mut launch = Launch::new(self);
        let strides: Vec<_> = inputs.iter().chain(outputs).map(|array| &array.strides[..]).collect();
        let walk = launch.walk(&outputs[0].shape, &strides);
        let ports: (Vec<_>, Vec<_>) = (
            inputs.iter().map(|input| launch.input(input)).collect(),
            outputs.iter().map(|output| launch.output(output)).collect(),
        );
        launch.run_each(
            "map",
            outputs[0].count(),
            (formula, walk, ports),
            |(formula, walk, ports), position| {
                let ((inputs, outputs), indices) = (ports, walk.indices(position));
                let results = formula.evaluate(inputs, &indices);
                for ((output, &index), result) in outputs.iter().zip(&indices[inputs.len()..]).zip(results) {
                    output.store(index, result);
                }
            },
        )
    }

    /// Writes `x` over `target`, a view of other memory that has the same shape and dtype.
    pub fn copy_into(&'static self, x: &Array, target: &Array) -> Result<()> {
        self.map_into(&Formula::identity(), &[x.bits()], &[target.bits()])
    }

    /// A row-major copy.
    pub fn copy(&'static self, x: &Array) -> Result<Array> {
        let copy = self.array(x.dtype, &x.shape)?;
        self.copy_into(x, &copy).map(|()| copy)
    }

    /// The bytes of `x` in row-major order, under another dtype and shape. They are copied only if they must be.
    pub fn reinterpret(&'static self, x: &Array, dtype: DType, shape: &[usize]) -> Result<Array> {
        let is_in_order = |(axis, stride): (usize, isize)| x.shape[axis] == 1 || x.strides[axis] == stride;
        let fills_memory =
            matches!(&x.source, Source::Memory(memory) if memory.len() == x.count() * x.dtype.size());
        let is_dense = fills_memory && row_major(&x.shape).into_iter().enumerate().all(is_in_order);
        Ok(Array::row_major(if is_dense { x.source.clone() } else { self.copy(x)?.source }, dtype, shape))
    }

    /// Joins arrays of one dtype along an axis, into one of `shape`.
    pub fn concat(&'static self, parts: &[Array], axis: usize, shape: &[usize]) -> Result<Array> {
        let (result, mut start) = (self.array(parts[0].dtype, shape)?, 0);
        for part in parts {
            self.copy_into(part, &result.slice(axis, start, part.shape[axis], 1))?;
            start += part.shape[axis];
        }
        Ok(result)
    }

    pub(super) fn cast(&'static self, x: Array, dtype: DType) -> Result<Array> {
        if x.dtype == dtype {
            return Ok(x);
        }
        let formula = Formula { operations: vec![(Operation::Cast(0), dtype)], results: vec![1] };
        Ok(self.map(&formula, &[x])?.remove(0))
    }

    /// The `I64` values from 0 up to `length`.
    pub fn iota(&'static self, length: usize) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(DType::I64, &[length])?);
        let out = launch.output(&result);
        launch.run_each("iota", length, out, |out, position| out.store(position, position.to(Type::U64)))?;
        Ok(result)
    }
}
