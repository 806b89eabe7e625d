//! A graph node's life: pending, claimed by one evaluation, then settled.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

use super::{Backlog, Origin};
use crate::array::{Array, Value};
use crate::graph::Id;
use crate::primitive::Operation;
use crate::shape::Spec;
use crate::trace::Traces;
use crate::{Device, Error, Result, Tensor};

pub(crate) struct Node {
    pub spec: Result<Spec>,
    /// Set for a node with several outputs, whose own `spec` means nothing.
    pub several: Option<Box<[Spec]>>,
    pub device: Device,
    pub traces: Traces,
    pub is_frozen: bool,
    /// Larger than that of every node made before it, its inputs included.
    pub sequence: u64,
    backlog: Backlog,
    /// Mirrors `state`, so that building on a node takes no lock.
    is_settled: AtomicBool,
    state: Mutex<State>,
    unclaimed: Condvar,
}

/// How to compute a node.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub operation: Operation,
    pub inputs: SmallVec<[Tensor; 2]>,
    pub origin: Origin,
}

/// Names one evaluation, and a place in it.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub evaluation: u64,
    pub id: Id,
}

enum State {
    Pending(Recipe),
    Claimed {
        ticket: Ticket,
        is_awaited: bool,
    },
    Settled(Result<Value>),
    /// A stand-in under a transform such as `vmap`. What made it is on that transform's tape.
    Unreadable,
}

/// What an evaluation finds at a node.
pub(crate) enum Claim {
    /// The node is now the caller's, to settle or to release.
    Granted(Recipe),
    Held(Ticket),
    Settled(Result<Value>),
}

impl Node {
    #[inline]
    fn new(spec: Result<Spec>, device: Device, traces: Traces, state: State) -> Node {
        let is_settled = AtomicBool::new(!matches!(state, State::Pending(_)));
        let (state, unclaimed) = (Mutex::new(state), Condvar::new());
        Node {
            spec,
            several: None,
            device,
            traces,
            is_frozen: false,
            sequence: 0,
            backlog: Backlog::default(),
            is_settled,
            state,
            unclaimed,
        }
    }

    #[inline]
    pub(super) fn pending(spec: Spec, traces: Traces, recipe: Recipe) -> Node {
        static SEQUENCE: AtomicU64 = AtomicU64::new(0);
        if !traces.have_values() {
            return Node::unreadable(spec, recipe.device(), traces);
        }
        let backlog = Backlog::after(recipe.inputs.iter().filter_map(|input| input.0.backlog()));
        let mut node = Node::new(Ok(spec), recipe.device(), traces, State::Pending(recipe));
        (node.backlog, node.sequence) = (backlog, SEQUENCE.fetch_add(1, Ordering::Relaxed));
        node
    }

    pub fn unreadable(spec: Spec, device: Device, traces: Traces) -> Node {
        Node::new(Ok(spec), device, traces, State::Unreadable)
    }

    pub fn computed(device: Device, array: Array) -> Node {
        let spec =
            Spec { shape: array.shape().iter().map(|&size| size.into()).collect(), dtype: array.dtype };
        Node::computed_as(spec, device, array)
    }

    #[inline]
    pub fn computed_as(spec: Spec, device: Device, array: Array) -> Node {
        Node::new(Ok(spec), device, Traces::default(), State::Settled(Ok(Value::One(array))))
    }

    pub fn failed(error: Error) -> Node {
        Node::new(Err(error.clone()), Device::Cpu, Traces::default(), State::Settled(Err(error)))
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.is_settled.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn backlog(&self) -> Option<Backlog> {
        (!self.is_settled()).then_some(self.backlog)
    }

    pub fn backlog_size(&self) -> usize {
        self.backlog.size()
    }

    /// The spec of each output.
    #[inline]
    pub fn specs(&self) -> &[Spec] {
        self.several.as_deref().unwrap_or(self.spec.as_ref().map_or(&[], std::slice::from_ref))
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_value(&self) -> bool {
        matches!(*self.state(), State::Settled(Ok(_)))
    }

    /// The value, if the node has one.
    #[inline]
    pub fn computed_array(&self) -> Option<Array> {
        self.with_array(|array| Some(array.clone()))
    }

    /// Lends the value, if the node has one. `read` must not touch any node.
    #[inline]
    pub fn with_array<R>(&self, read: impl FnOnce(&Array) -> Option<R>) -> Option<R> {
        if let State::Settled(Ok(Value::One(array))) = &*self.state() { read(array) } else { None }
    }

    /// The outcome, if the node has been computed.
    pub fn outcome(&self) -> Option<Result<Value>> {
        match &*self.state() {
            State::Settled(outcome) => Some(outcome.clone()),
            State::Unreadable => Some(Err(self.traces.why_unreadable())),
            _ => None,
        }
    }

    #[inline]
    pub fn claim(&self, ticket: Ticket) -> Claim {
        let mut state = self.state();
        match &*state {
            State::Settled(outcome) => Claim::Settled(outcome.clone()),
            State::Unreadable => Claim::Settled(Err(self.traces.why_unreadable())),
            State::Claimed { ticket, .. } => Claim::Held(*ticket),
            State::Pending(_) => {
                match mem::replace(&mut *state, State::Claimed { ticket, is_awaited: false }) {
                    State::Pending(recipe) => Claim::Granted(recipe),
                    _ => unreachable!("the state was just seen to be pending"),
                }
            }
        }
    }

    /// Gives up a claim, leaving the node pending.
    pub fn release(&self, recipe: Recipe) {
        self.end_claim(State::Pending(recipe));
    }

    pub fn settle(&self, outcome: Result<Value>) {
        self.end_claim(State::Settled(outcome));
        self.is_settled.store(true, Ordering::Release);
    }

    fn end_claim(&self, next: State) {
        // Waking costs a system call, so it is only done when someone waits.
        if let State::Claimed { is_awaited: true, .. } = mem::replace(&mut *self.state(), next) {
            self.unclaimed.notify_all();
        }
    }

    pub fn wait_until_unclaimed(&self) {
        let mut state = self.state();
        while let State::Claimed { is_awaited, .. } = &mut *state {
            *is_awaited = true;
            state = self.unclaimed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    #[inline]
    fn inputs_mut(&mut self) -> Option<&mut SmallVec<[Tensor; 2]>> {
        match self.state.get_mut() {
            Ok(State::Pending(recipe)) => Some(&mut recipe.inputs),
            _ => None,
        }
    }
}

/// Drops a chain of any length without recursion.
impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        let Some(orphans) = self.inputs_mut() else { return };
        while let Some(Tensor(input)) = orphans.pop() {
            if let Some(inputs) = Arc::into_inner(input).as_mut().and_then(Node::inputs_mut) {
                orphans.append(inputs);
            }
        }
    }
}
