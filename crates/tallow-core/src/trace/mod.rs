//! Traces: how a transform learns what a function did with its inputs.
//!
//! A transform starts a trace, hands the function tracers, and gets back a tape of every primitive applied
//! to anything that depends on them. Dependence travels with the nodes, so it holds across threads. The
//! tape, not the nodes, keeps the inputs, so evaluating in the middle of a trace loses nothing.

mod tape;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::ensure;
use crate::primitive::Identity;
use crate::shape::Spec;
use crate::{Error, ErrorKind, Result, Tensor};
pub(crate) use tape::{Entry, Outputs, TensorMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The tracers are the inputs themselves, so values can be read. All other kinds have placeholders.
    Derivative,
    /// The tracers stand for tangents, in a function that is to be transposed.
    Linear,
    /// The tracers stand for one example of a batch.
    Batch,
    /// The tracers stand for the arguments of a function that is recorded to be run later.
    Subgraph,
    /// The tracers stand for the arguments of a compiled function.
    Compile,
    /// Like `Compile`, for a graph that must hold only primitives.
    Export,
}

struct Trace {
    /// Traces started later, and so nested deeper, have larger ids.
    id: u64,
    kind: Kind,
    is_live: AtomicBool,
    tape: Mutex<Vec<Entry>>,
}

impl Trace {
    fn is_live(&self) -> bool {
        self.is_live.load(Ordering::Acquire)
    }

    fn has_values(&self) -> bool {
        self.kind == Kind::Derivative
    }

    fn is_recording(&self) -> bool {
        matches!(self.kind, Kind::Subgraph | Kind::Compile | Kind::Export)
    }

    fn transform(&self) -> &'static str {
        match self.kind {
            Kind::Derivative => "grad",
            Kind::Linear => "a derivative rule",
            Kind::Batch => "vmap",
            Kind::Subgraph => "checkpoint",
            Kind::Compile | Kind::Export => "compile",
        }
    }
}

thread_local! {
    /// The traces of the functions that this thread is recording to run later, outermost first.
    static RECORDING: RefCell<Vec<Arc<Trace>>> = const { RefCell::new(Vec::new()) };
}

/// A running trace. It ends when this is dropped.
pub(crate) struct Tracing(Arc<Trace>);

impl Tracing {
    pub fn start(kind: Kind) -> Tracing {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        let trace = Arc::new(Trace { id, kind, is_live: AtomicBool::new(true), tape: Mutex::default() });
        if trace.is_recording() {
            RECORDING.with_borrow_mut(|traces| traces.push(trace.clone()));
        }
        Tracing(trace)
    }

    /// A tracer with the value of `input`.
    pub fn watch(&self, input: &Tensor) -> Tensor {
        let tracer = Tensor::apply_with(Identity::Alias.into(), &[input], |node| {
            node.traces = node.traces.and(&self.0)
        });
        tracer.unwrap_or_else(Tensor::from)
    }

    /// A tracer with no value. It counts as part of the traces that `source` is in.
    pub fn placeholder(&self, spec: Spec, source: &Tensor) -> Tensor {
        match Traces::of(&[source]) {
            Ok(traces) => Tensor::placeholder(spec, source, traces.and(&self.0)),
            Err(error) => error.into(),
        }
    }

    /// What a node that depends on this trace alone has.
    pub fn traces(&self) -> Traces {
        Traces::default().and(&self.0)
    }

    /// Whether `tensor` depends on this trace's tracers.
    pub fn reaches(&self, tensor: &Tensor) -> bool {
        tensor.0.traces.iter().any(|trace| Arc::ptr_eq(trace, &self.0))
    }

    /// The entries recorded since the last call, each after those that it depends on.
    pub fn take_tape(&self) -> Vec<Entry> {
        std::mem::take(&mut self.0.tape.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn finish(self) -> Vec<Entry> {
        self.take_tape()
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        self.0.is_live.store(false, Ordering::Release);
        if self.0.is_recording() {
            RECORDING.with_borrow_mut(|traces| traces.retain(|trace| trace.is_live()));
        }
        // The tape's nodes point back at the trace, so it must be emptied for either to be freed.
        self.take_tape();
    }
}

/// The traces that a node depends on, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Traces(Option<Arc<[Arc<Trace>]>>);

impl Traces {
    /// The traces of a node computed from `inputs`.
    #[inline]
    pub fn of(inputs: &[&Tensor]) -> Result<Traces> {
        if inputs.iter().all(|input| input.0.traces.is_empty()) {
            Ok(Traces(None))
        } else {
            Traces::union(inputs)
        }
    }

    /// The traces of the functions that this thread is recording. Only effects belong to them without an input.
    pub fn recording() -> Traces {
        RECORDING.with_borrow(|traces| Traces((!traces.is_empty()).then(|| traces[..].into())))
    }

    fn union(inputs: &[&Tensor]) -> Result<Traces> {
        let mut live = smallvec::SmallVec::<[&Arc<Trace>; 4]>::new();
        for trace in inputs.iter().flat_map(|input| input.0.traces.iter()) {
            // What was computed under a finished derivative is an ordinary value.
            let is_usable = trace.is_live() || trace.has_values();
            ensure!(
                is_usable,
                Transform,
                "this tensor escaped from {}, and has no value outside it",
                trace.transform()
            );
            if let (true, Err(place)) =
                (trace.is_live(), live.binary_search_by_key(&trace.id, |trace| trace.id))
            {
                live.insert(place, trace);
            }
        }
        let is_same =
            |traces: &&Traces| traces.iter().map(|trace| trace.id).eq(live.iter().map(|trace| trace.id));
        Ok(match inputs.iter().map(|input| &input.0.traces).find(is_same) {
            Some(same) => same.clone(),
            None => Traces((!live.is_empty()).then(|| live.into_iter().cloned().collect())),
        })
    }

    pub fn with(&self, others: &Traces) -> Traces {
        let is_new = |other: &&Arc<Trace>| !self.iter().any(|own| own.id == other.id);
        if !others.iter().any(|other| is_new(&other)) {
            return self.clone();
        }
        let mut all: Vec<_> = self.iter().chain(others.iter().filter(is_new)).cloned().collect();
        all.sort_by_key(|trace| trace.id);
        Traces(Some(all.into()))
    }

    fn and(&self, innermost: &Arc<Trace>) -> Traces {
        Traces(Some(self.iter().chain([innermost]).cloned().collect()))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn iter(&self) -> std::slice::Iter<'_, Arc<Trace>> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    fn innermost_without_values(&self) -> Option<&Arc<Trace>> {
        self.iter().rfind(|trace| !trace.has_values())
    }

    #[inline]
    pub fn have_values(&self) -> bool {
        self.is_empty() || self.innermost_without_values().is_none()
    }

    pub fn why_unreadable(&self) -> Error {
        let transform = self.innermost_without_values().map_or("a transform", |trace| trace.transform());
        Error::new(
            ErrorKind::Transform,
            format!("a tensor that depends on the arguments of {transform} has no value to read"),
        )
    }

    /// Whether the node is a tangent that reverse mode is about to transpose.
    pub fn are_linear(&self) -> bool {
        self.innermost_without_values().is_some_and(|trace| trace.kind == Kind::Linear)
    }

    /// Whether the node is being exported, with no derivative being taken inside the exported function.
    pub fn are_only_exporting(&self) -> bool {
        self.iter().any(|trace| trace.kind == Kind::Export) && !self.are_differentiating()
    }

    pub fn are_differentiating(&self) -> bool {
        self.iter().any(|trace| trace.kind == Kind::Derivative && trace.is_live())
    }

    /// Puts an entry on the tapes that need it.
    ///
    /// A trace without values will replay the entry on real tensors, and the traces outside it see that instead.
    pub fn record(&self, entry: &Entry) {
        for trace in self.iter().rev() {
            let mut tape = trace.tape.lock().unwrap_or_else(PoisonError::into_inner);
            if trace.is_live() {
                tape.push(entry.clone());
            }
            if !trace.has_values() {
                break;
            }
        }
    }
}
