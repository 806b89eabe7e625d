//! Applying a described function to tensors.

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::attributes::{Attribute, Sizes, list, readable, text, unexpected};
use super::primitives::read_op;
use super::{Port, damaged};
use crate::error::{bail, ensure};
use crate::shape::Shape;
use crate::tensor::within;
use crate::{DType, Dim, Result, Tensor};

pub(super) struct Program {
    pub description: Value,
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub guards: Vec<String>,
}

fn number(value: &Value) -> Result<usize> {
    usize::read(value, &Sizes::new())
}

impl Program {
    pub fn new(description: Value, tensors: Vec<Tensor>) -> Result<Program> {
        let port = |port: &Value| {
            let (name, dtype) =
                (text(&port["name"])?.to_string(), DType::read(&port["dtype"], &Sizes::new())?);
            Ok(Port { name, dtype, shape: list(&port["shape"])?.iter().map(readable).collect() })
        };
        let ports = |key: &str| list(&description[key])?.iter().map(port).collect::<Result<Vec<_>>>();
        let guard = |guard: &Value| Ok(format!("{} {} 0", readable(&guard[0]), text(&guard[1])?));
        let guards = list(&description["guards"])?.iter().map(guard).collect::<Result<_>>()?;
        Ok(Program { inputs: ports("inputs")?, outputs: ports("outputs")?, guards, description, tensors })
    }

    pub fn is_dynamic(&self, input: usize, axis: usize) -> bool {
        self.description["inputs"][input]["shape"][axis].is_string()
    }

    /// The size that each name has in `inputs`, once they are seen to fit the ports and the guards.
    pub fn bind(&self, inputs: &[Tensor]) -> Result<Sizes<'_>> {
        let mut sizes = Sizes::new();
        for (index, (port, input)) in self.inputs.iter().zip(inputs).enumerate() {
            let (found, rank) = (input.spec()?, port.shape.len());
            let mismatch = |cause: String| format!("the input `{port}` is given {found:?}: {cause}");
            ensure!(found.dtype == port.dtype, DType, "{}", mismatch("the dtypes differ".into()));
            ensure!(
                found.shape.len() == rank,
                Shape,
                "{}",
                mismatch(format!("rank {} isn't rank {rank}", found.shape.len()))
            );
            for (axis, (&size, name)) in found.shape.iter().zip(&port.shape).enumerate() {
                let expected = match self.is_dynamic(index, axis) {
                    true => *sizes.entry(name).or_insert(size),
                    false => Dim::read(&self.description["inputs"][index]["shape"][axis], &sizes)?,
                };
                ensure!(
                    size.equals(expected)?,
                    Shape,
                    "{}",
                    mismatch(format!("axis {axis} must have size {expected}"))
                );
            }
        }
        for (guard, printed) in list(&self.description["guards"])?.iter().zip(&self.guards) {
            let value = Dim::read(&guard[0], &sizes)?;
            let holds = match text(&guard[1])? {
                "==" => value.equals(Dim::ZERO)?,
                "!=" => !value.equals(Dim::ZERO)?,
                "<" => value.is_below(Dim::ZERO)?,
                ">=" => !value.is_below(Dim::ZERO)?,
                _ => return Err(unexpected("a comparison", &guard[1])),
            };
            if !holds {
                let given: Vec<_> = sizes.iter().map(|(name, size)| format!("{name} = {size}")).collect();
                bail!(
                    Shape,
                    "the graph was traced for sizes with {printed}, which fails for {}",
                    given.join(", ")
                );
            }
        }
        Ok(sizes)
    }

    pub fn apply(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (sizes, part) = (self.bind(inputs)?, |key: &str| list(&self.description[key]));
        let mut values = FxHashMap::default();
        for (port, input) in part("inputs")?.iter().zip(inputs) {
            values.insert(number(&port["value"])?, input.clone());
        }
        for constant in part("constants")? {
            let stored = self
                .tensors
                .get(number(&constant["tensor"])?)
                .ok_or_else(|| damaged("a tensor is missing"))?;
            let order = Vec::<usize>::read(&constant["order"], &sizes)?;
            values.insert(
                number(&constant["value"])?,
                stored.permute(order).broadcast_to(Shape::read(&constant["shape"], &sizes)?),
            );
        }
        let find = |values: &FxHashMap<usize, Tensor>, id: &Value| {
            values.get(&number(id)?).cloned().ok_or_else(|| damaged(format_args!("nothing makes value {id}")))
        };
        for step in part("steps")? {
            let operands =
                list(&step["inputs"])?.iter().map(|id| find(&values, id)).collect::<Result<Vec<_>>>()?;
            let (op, operands) = (read_op(step, &sizes)?, operands.iter().collect::<Vec<_>>());
            let results = within(op.name(), || op.apply(&operands))?;
            for (id, result) in list(&step["outputs"])?.iter().zip(results) {
                values.insert(number(id)?, result);
            }
        }
        part("outputs")?.iter().map(|port| find(&values, &port["value"])).collect()
    }
}
