//! Compiled functions as data, which run without the code that made them. docs/graph-format.md has the format.

mod attributes;
mod primitives;
mod read;
mod write;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;

use crate::error::{bail, ensure};
use crate::tensor::within;
use crate::trace::Kind;
use crate::tree::sizes_in;
use crate::{Compiled, DType, Error, ErrorKind, Result, Tensor, Tree, compile};
use read::Program;

/// A function of named tensors, with its weights and dynamic axes. Made by [`Compiled::export`].
///
/// It can be saved, and then loaded by a program that has none of the model's code. It compiles on first
/// use, and can be differentiated and mapped like any function.
///
/// ```
/// # use tallow_core::*;
/// let weights = Tensor::new([1.0f32, 10.0]);
/// let model = compile(|x: Tensor| x.matmul(&weights)).dynamic_axis("", 0, "batch");
/// let exported = model.export(&Tensor::zeros([3, 2], DType::F32))?;
/// assert_eq!(exported.inputs()[0].to_string(), "input: f32[batch, 2]");
/// assert_eq!(exported.call(&[Tensor::new([[2.0f32, 3.0]])])?[0].to_vec::<f32>()?, [32.0]);
/// # Ok::<(), Error>(())
/// ```
pub struct Exported {
    program: Arc<Program>,
    compiled: Compiled<'static, Vec<Tensor>, Result<Vec<Tensor>>>,
}

/// An input or output of an [`Exported`] function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The tensor's name in the function's argument or result; `input` or `output` if it was the whole of it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis: a number, the name of a dynamic axis, or a formula of those.
    pub shape: Vec<String>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}[{}]", self.name, self.dtype, self.shape.join(", "))
    }
}

impl<X: Tree + Clone, Y: Tree + Clone> Compiled<'_, X, Y> {
    /// The function for arguments like `example`, with what it captures as its weights.
    ///
    /// A [`CustomOp`](crate::CustomOp) can't be exported, nor can a [`Dim`](crate::Dim) in the argument or result.
    /// A custom derivative is left behind, so differentiating through that part of the result is an error.
    #[track_caller]
    pub fn export(&self, example: &X) -> Result<Exported> {
        let traced = self.trace(example, Kind::Export)?;
        within("export", || {
            ensure!(
                sizes_in(example).is_empty() && sizes_in(&traced.result).is_empty(),
                Unsupported,
                "a graph's inputs and outputs are tensors, so a `Dim` among them must be made a dynamic axis"
            );
            let (description, tensors) = write::describe(example, &traced)?;
            Exported::new(description, tensors)
        })
    }
}

impl Exported {
    fn new(description: Value, tensors: Vec<Tensor>) -> Result<Exported> {
        let program = Arc::new(Program::new(description, tensors)?);
        let shared = program.clone();
        let mut compiled = compile(move |inputs: Vec<Tensor>| shared.apply(&inputs));
        for (input, port) in program.inputs.iter().enumerate() {
            for (axis, name) in
                (0..).zip(&port.shape).filter(|(axis, _)| program.is_dynamic(input, *axis as usize))
            {
                compiled = compiled.dynamic_axis(&input.to_string(), axis, name);
            }
        }
        Ok(Exported { program, compiled })
    }

    /// What [`call`](Exported::call) takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs
    }

    /// What [`call`](Exported::call) gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
    }

    /// What the dynamic sizes must satisfy, such as `time - 3 >= 0`.
    pub fn guards(&self) -> &[String] {
        &self.program.guards
    }

    /// The weights and other constants.
    pub fn constants(&self) -> &[Tensor] {
        &self.program.tensors
    }

    /// Computes the outputs, or says which input doesn't fit and why.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let expected = self.inputs().len();
        ensure!(
            inputs.len() == expected,
            InvalidInput,
            "the graph takes {expected} inputs, not {}",
            inputs.len()
        );
        self.program.bind(inputs)?;
        // Primitives trust the ops that apply them, and a graph that was written by hand had no ops.
        match catch_unwind(AssertUnwindSafe(|| self.compiled.call(inputs.to_vec()))) {
            Ok(outputs) => outputs?,
            Err(_) => bail!(Format, "the graph is damaged: a step doesn't fit its inputs"),
        }
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exported")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

/// The JSON that describes an exported function, apart from its [constants](Exported::constants).
pub fn describe_graph(exported: &Exported) -> String {
    exported.program.description.to_string()
}

/// The function that [`describe_graph`] described.
pub fn graph_from_parts(description: &str, constants: Vec<Tensor>) -> Result<Exported> {
    Exported::new(serde_json::from_str(description).map_err(damaged)?, constants)
}

fn damaged(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("the graph is damaged: {cause}"))
}
