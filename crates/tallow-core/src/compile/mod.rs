//! `compile`: trace a function once, optimise its graph, and replay that.

mod places;
mod plan;
mod replay;
mod signature;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::array::arena::Arena;
use crate::dim::{Guard, Symbols};
use crate::error::bail;
use crate::graph::{Graph, Step, passes};
use crate::tensor::within;
use crate::trace::{Kind, Traces, Tracing};
use crate::transform::{leaves, returned_error};
use crate::tree::sizes_in;
use crate::{Dim, Result, Tensor, Tree};
pub use plan::Plan;
use replay::{Replay, Spares};
use signature::{DynamicAxis, Match, Signature, Token};

/// How many traces a compiled function keeps. The one used longest ago makes room for a new one.
const MAX_TRACES: usize = 32;

/// Turns a function of a [`Tree`] into one that replays an optimised plan, with no graph to build.
///
/// The function runs only to be traced: on the first call, and whenever the arguments differ in structure,
/// static fields, dtypes or shapes from those of every earlier trace. It can't read values that depend on
/// its argument. Whatever it captures is a constant, so anything that changes between calls, such as a
/// learning rate or a random key, must be a tensor in the argument. So must a position or a length that changes,
/// as a [`Dim`]: one trace serves all its values.
///
/// ```
/// # use tallow_core::*;
/// let step = compile(|(w, x): (Tensor, Tensor)| {
///     let gradient = grad(|w| (w - &x).square().sum(..), &w);
///     w - gradient * 0.25
/// });
/// let mut w = Tensor::new([0.0f32, 0.0]);
/// for _ in 0..2 {
///     w = step.call((w, Tensor::new([4.0f32, 8.0])))?;
/// }
/// assert_eq!((w.to_vec::<f32>()?, step.trace_count()), (vec![3.0, 6.0], 1));
/// # Ok::<(), Error>(())
/// ```
pub fn compile<'f, X: Tree + Clone, Y: Tree + Clone>(
    function: impl Fn(X) -> Y + Send + Sync + 'f,
) -> Compiled<'f, X, Y> {
    Compiled {
        function: Box::new(function),
        dynamic_axes: Vec::new(),
        traces: Mutex::default(),
        trace_count: AtomicUsize::new(0),
        arenas: Spares::new(),
    }
}

/// A compiled function, with its plans. Made by [`compile`]. Several threads can call it at once.
pub struct Compiled<'f, X, Y> {
    function: Box<dyn Fn(X) -> Y + Send + Sync + 'f>,
    dynamic_axes: Vec<DynamicAxis>,
    /// The one used last comes last.
    traces: Mutex<Vec<Arc<Cached<Y>>>>,
    trace_count: AtomicUsize,
    /// Shared by all the traces.
    arenas: Spares<Arc<Arena>>,
}

/// One run of the function on placeholders.
pub(crate) struct Traced<Y> {
    signature: Signature,
    /// From the argument's tensors to the result's, leaving out absent ones.
    pub graph: Graph,
    /// The result, whose tensors are placeholders.
    pub result: Y,
    /// Still open, since a pass may ask about a size.
    pub symbols: Symbols,
}

struct Cached<Y> {
    signature: Signature,
    guards: Vec<Guard>,
    result: Y,
    replay: Replay,
    has_effects: bool,
}

impl<'f, X: Tree + Clone, Y: Tree + Clone> Compiled<'f, X, Y> {
    /// Names an axis, so that one trace serves every size of it. Axes with one name must have one size.
    ///
    /// `path` is a tensor's name in the argument, such as `"1"` for the second of a tuple or `"batch.ids"`.
    /// It stands for all the tensors below it, so `""` is every one.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let mean = compile(|x: Tensor| x.sum(0) / x.dim(0)).dynamic_axis("", 0, "batch");
    /// assert_eq!(mean.call(Tensor::arange(1))?.item::<f32>()?, 0.0);
    /// assert_eq!(mean.call(Tensor::arange(5))?.item::<f32>()?, 2.0);
    /// assert_eq!(mean.trace_count(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn dynamic_axis(mut self, path: &str, axis: i32, name: &str) -> Self {
        self.dynamic_axes.push(DynamicAxis { path: path.into(), axis, name: name.into() });
        self.traces = Mutex::default();
        self
    }

    /// How many times the function has been traced.
    pub fn trace_count(&self) -> usize {
        self.trace_count.load(Ordering::Relaxed)
    }

    /// Computes the result. A tensor of `input` that nothing else holds may have its memory reused for it.
    ///
    /// Under another transform the function just runs as part of that one.
    #[track_caller]
    pub fn call(&self, input: X) -> Result<Y> {
        let Some((cached, found)) = self.prepare(&input)? else {
            let result = (self.function)(input);
            returned_error(&result)?;
            present(result.tensors()).try_for_each(Tensor::check)?;
            return Ok(result);
        };
        if found.has_pending {
            crate::eval(&input)?;
        }
        let mut result = cached.result.clone();
        within("call", || cached.replay.run(input, &found.sizes, &self.arenas, &mut result))?;
        Ok(result)
    }

    /// The plan that a call with `input` would run, to print.
    #[track_caller]
    pub fn plan(&self, input: &X) -> Result<Plan> {
        let prepared = self.prepare(input)?;
        within("plan", || match prepared {
            Some((cached, found)) => cached.replay.describe(&found.sizes),
            None => bail!(Transform, "under another transform, a function has no plan of its own"),
        })
    }

    /// The trace for `input`, or `None` if another transform needs to see the function's ops.
    #[track_caller]
    fn prepare(&self, input: &X) -> Result<Option<(Arc<Cached<Y>>, Match)>> {
        // Effects belong in a function that is being recorded, even if the argument is a constant to it.
        let may_run = |cached: &Cached<Y>| !cached.has_effects || Traces::recording().is_empty();
        if let Some((cached, found)) = self.find(input) {
            return Ok(may_run(&cached).then_some((cached, found)));
        }
        if is_any_traced(&Token::list(input)?)? {
            return Ok(None);
        }
        let Traced { signature, mut graph, result, symbols } = self.trace(input, Kind::Compile)?;
        let result_sizes = sizes_in(&result);
        if captures_tracers(&mut graph, &result_sizes, &symbols)? {
            return Ok(None);
        }
        crate::eval(&graph.constants.values().cloned().collect::<Vec<_>>())?;
        passes::optimise(&mut graph);
        let found = Match { sizes: symbols.examples().collect(), has_pending: true };
        let has_effects = graph.steps.iter().any(Step::has_effect);
        let (guards, replay) = (symbols.finish(), Replay::new(graph, &result_sizes)?);
        let cached = Arc::new(Cached { signature, guards, result, replay, has_effects });
        let mut traces = self.traces.lock().unwrap_or_else(PoisonError::into_inner);
        if traces.len() == MAX_TRACES {
            traces.remove(0);
        }
        traces.push(cached.clone());
        Ok(may_run(&cached).then_some((cached, found)))
    }

    fn find(&self, input: &X) -> Option<(Arc<Cached<Y>>, Match)> {
        let mut traces = self.traces.lock().unwrap_or_else(PoisonError::into_inner);
        let (index, found) = traces.iter().enumerate().rev().find_map(|(index, cached)| {
            let found = cached.signature.matches(input)?;
            cached.guards.iter().all(|guard| guard.holds(&found.sizes)).then_some((index, found))
        })?;
        traces[index..].rotate_left(1);
        Some((traces.last()?.clone(), found))
    }

    #[track_caller]
    pub(crate) fn trace(&self, input: &X, kind: Kind) -> Result<Traced<Y>> {
        self.trace_count.fetch_add(1, Ordering::Relaxed);
        let trace = Tracing::start(kind);
        let mut symbols = Symbols::start(trace.traces());
        let (signature, stand_in) =
            within("compile", || Signature::of(input, &self.dynamic_axes, &trace, &mut symbols))?;
        let placeholders = leaves(&stand_in);
        let result = (self.function)(stand_in);
        returned_error(&result)?;
        sizes_in(&result).into_iter().try_for_each(|size| size.checked().map(drop))?;
        let [inputs, outputs] =
            [placeholders, leaves(&result)].map(|all| present(&all).cloned().collect::<Vec<_>>());
        let mut graph = Graph::record(&trace.finish(), &inputs, &outputs)?;
        passes::remove_dead_code(&mut graph);
        Ok(Traced { signature, graph, result, symbols })
    }
}

fn present<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> impl Iterator<Item = &'a Tensor> {
    tensors.into_iter().filter(|tensor| !tensor.is_absent())
}

/// Whether a function uses tensors or sizes of a transform that it is called under.
fn captures_tracers(graph: &mut Graph, result_sizes: &[Dim], own: &Symbols) -> Result<bool> {
    let mut has_foreign_size = result_sizes.iter().any(|&size| own.is_foreign(size));
    graph.for_each_size(&mut |size| has_foreign_size |= own.is_foreign(*size));
    Ok(has_foreign_size || is_any_traced(&graph.constants.values().map(Token::Tensor).collect::<Vec<_>>())?)
}

fn is_any_traced(tokens: &[Token]) -> Result<bool> {
    tokens.iter().try_fold(false, |found, token| Ok(found || token.is_traced()?))
}

impl<X, Y> std::fmt::Debug for Compiled<'_, X, Y> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Compiled").field("trace_count", &self.trace_count).finish_non_exhaustive()
    }
}
