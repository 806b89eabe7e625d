//! Transforms of blocks. Ruby takes its trees apart, so a block here maps a list of tensors to another.

use std::cell::Cell;
use std::sync::Arc;

use magnus::block::Proc;
use tallow::{Compiled, Exported, Port, Pullback, Tensor, Tree};

use crate::convert::{FromRuby, IntoRuby, Named};
use crate::failure::Result;
use crate::offload::{ask, invoke, left, offload, offload_unless_small, offload_with};
use crate::table::{Call, table};

type List = Vec<Tensor>;

/// Which tensor's which axis has which name.
type DynamicAxes = Vec<(String, i32, String)>;

/// The result of a compiled block. A trace's `form` tells Ruby what tree to make of the tensors.
#[derive(Tree, Clone)]
struct Output {
    tensors: List,
    #[tree(static)]
    form: usize,
}

type Function = Compiled<'static, List, tallow::Result<Output>>;

table! { NATIVE for ["Native."] with call {
    [value_and_grad] (inputs: List, block: Proc) -> (List, List) => {
        let (outputs, gradients) =
            through(call, block, move |function| tallow::value_and_grad(function, &inputs))?;
        (outputs?, gradients)
    };
    [vjp] (inputs: List, block: Proc) -> (List, Arc<Pullback<List, tallow::Result<List>>>) => {
        let (outputs, pullback) = through(call, block, move |function| tallow::vjp(function, &inputs))?;
        (outputs?, Arc::new(pullback))
    };
    // The outputs come along for their backlog, which the cotangents share.
    [pull_back] (pullback: Arc<Pullback<List, tallow::Result<List>>>, _outputs: List,
        cotangents: Vec<Option<Tensor>>) -> List
        => offload_unless_small(call, move || Ok(pullback.call(&Ok(or_absent(cotangents)))))?;
    [jvp] (inputs: List, tangents: Vec<Option<Tensor>>, block: Proc) -> (List, List) => {
        let (outputs, tangents) =
            through(call, block, move |function| tallow::jvp(function, &inputs, &or_absent(tangents)))?;
        (outputs?, tangents?)
    };
    [jacobian] (inputs: List, block: Proc) -> Vec<List>
        => through::<List, _>(call, block, move |function| tallow::jacobian_blocks(function, &inputs))?;
    // The block gives the outputs that get a batch axis, and those that don't.
    [vmap] (inputs: List, axes: Vec<Option<i32>>, block: Proc) -> (List, List)
        => through(call, block, move |function| tallow::vmap(function, &inputs, axes, (0, None)))??;
    [checkpoint] (inputs: List, block: Proc) -> List
        => through(call, block, move |function| tallow::checkpoint(function, &inputs))??;

    [compile] (dynamic_axes: DynamicAxes) -> Arc<Function>
        => Arc::new(compile(dynamic_axes, |(tensors, form)| Output { tensors, form }));
    [call_compiled] (function: Arc<Function>, inputs: List, block: Proc) -> (List, usize) => {
        let Output { tensors, form } = offload_with(call, Some(block), move || function.call(inputs)?)?;
        (tensors, form)
    };
    [plan] (function: Arc<Function>, inputs: List, block: Proc) -> String
        => offload_with(call, Some(block), move || Ok(function.plan(&inputs)?.to_string()))?;
    [export] (inputs: Named<Tensor>, dynamic_axes: DynamicAxes, block: Proc) -> Arc<Exported> => {
        Arc::new(offload_with(call, Some(block), move || {
            compile(dynamic_axes, |outputs: Named<Tensor>| outputs).export(&inputs)
        })?)
    };
    [call_exported] (graph: Arc<Exported>, inputs: List) -> List
        => offload(call, move || graph.call(&inputs))?;
    [ports] (graph: Arc<Exported>) -> (Vec<Description>, Vec<Description>)
        => (describe(graph.inputs()), describe(graph.outputs()));
}}

/// Gives `transform` a function that calls `block`.
///
/// A long backward pass computes itself as it is built, so only small tensors are transformed with the GVL held.
fn through<Y: FromRuby + Send + 'static, R: Send + 'static>(
    call: &Call,
    block: Proc,
    transform: impl FnOnce(&dyn Fn(&List) -> tallow::Result<Y>) -> R + Send + 'static,
) -> Result<R> {
    if !call.backlog.get().is_short() {
        return offload_with(call, Some(block), || Ok(transform(&|inputs| ask(inputs.clone()))));
    }
    // However the block leaves, the transform ends first.
    let failure = Cell::new(None);
    let result = transform(&|inputs| {
        invoke(call, block, inputs.clone()).and_then(|outputs| Y::from_ruby(outputs, call)).map_err(|cause| {
            failure.set(Some(cause));
            left("the block")
        })
    });
    failure.take().map_or(Ok(result), Err)
}

/// A function that holds no block, and asks the one of whichever call needs a trace.
fn compile<X, Answer, Y>(
    dynamic_axes: DynamicAxes,
    finish: fn(Answer) -> Y,
) -> Compiled<'static, X, tallow::Result<Y>>
where
    X: Tree + Clone + IntoRuby + Send + 'static,
    Answer: FromRuby + Send + 'static,
    Y: Tree + Clone + 'static,
{
    let function = tallow::compile(move |inputs: X| ask(inputs).map(finish));
    dynamic_axes
        .iter()
        .fold(function, |function, (path, axis, name)| function.dynamic_axis(path, *axis, name))
}

fn or_absent(derivatives: Vec<Option<Tensor>>) -> List {
    derivatives.into_iter().map(|derivative| derivative.unwrap_or_else(Tensor::absent)).collect()
}

type Description = (String, tallow::DType, Vec<String>);

fn describe(ports: &[Port]) -> Vec<Description> {
    ports.iter().map(|port| (port.name.clone(), port.dtype, port.shape.clone())).collect()
}
