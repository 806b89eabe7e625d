//! How threads share nodes: each is pending, then claimed by one evaluation, then settled.
//!
//! An evaluation that meets a node claimed by another thread gives back all of its own claims, waits, and
//! starts again. It never waits while holding a claim, so no two can wait for each other.
//!
//! `tallow-loom` model-checks this file, so it names nothing of the crate but `sync`.

use std::cell::RefCell;
use std::mem;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU64, Ordering};

use super::sync::{AtomicBool, Condvar, Mutex, MutexGuard, thread_local};

/// How far a node has come from its recipe `R` to its outcome `O`.
pub(crate) enum Progress<R, O> {
    /// It never had a recipe, so nothing can change and reading takes no lock.
    Given(O),
    Tracked(Tracked<R, O>),
}

pub(crate) struct Tracked<R, O> {
    /// Mirrors `state`, so that building on a node takes no lock.
    is_settled: AtomicBool,
    state: Mutex<State<R, O>>,
    unclaimed: Condvar,
}

enum State<R, O> {
    Pending(R),
    Claimed { evaluation: u64, place: u32, is_awaited: bool },
    Settled(O),
}

/// What an evaluation finds at a node.
pub(crate) enum Claim<R, O> {
    /// The node is now the caller's, to settle or to give back.
    Granted(R),
    /// This evaluation has claimed it already, for that place.
    Own(u32),
    /// Its holder can't go on until this evaluation ends, so waiting for it would never end.
    Enclosing,
    /// Another thread holds it.
    Busy,
    Settled(O),
}

impl<R, O> Progress<R, O> {
    #[inline]
    pub fn pending(recipe: R) -> Self {
        let (is_settled, state) = (AtomicBool::new(false), Mutex::new(State::Pending(recipe)));
        Self::Tracked(Tracked { is_settled, state, unclaimed: Condvar::new() })
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.tracked().is_none_or(|tracked| tracked.is_settled.load(Ordering::Acquire))
    }

    /// Lends the outcome, if there is one. `read` must not touch any node.
    #[inline]
    pub fn with_outcome<T>(&self, read: impl FnOnce(&O) -> Option<T>) -> Option<T> {
        let state;
        read(match self {
            Self::Given(outcome) => outcome,
            Self::Tracked(tracked) => {
                state = tracked.state();
                let State::Settled(outcome) = &*state else { return None };
                outcome
            }
        })
    }

    #[inline]
    pub fn recipe_mut(&mut self) -> Option<&mut R> {
        let Self::Tracked(tracked) = self else { return None };
        if let Ok(State::Pending(recipe)) = tracked.state.get_mut() { Some(recipe) } else { None }
    }

    /// Claims the node, if it is pending, for some place in an evaluation.
    #[inline]
    pub fn claim(&self, by: &Evaluation, place: u32) -> Claim<R, O>
    where
        O: Clone,
    {
        let mut state = match self {
            Self::Given(outcome) => return Claim::Settled(outcome.clone()),
            Self::Tracked(tracked) => tracked.state(),
        };
        match *state {
            State::Settled(ref outcome) => Claim::Settled(outcome.clone()),
            State::Claimed { evaluation, place, .. } if evaluation == by.id => Claim::Own(place),
            State::Claimed { evaluation, .. } if Evaluation::is_on_this_thread(evaluation) => {
                Claim::Enclosing
            }
            State::Claimed { .. } => Claim::Busy,
            State::Pending(_) => {
                match mem::replace(
                    &mut *state,
                    State::Claimed { evaluation: by.id, place, is_awaited: false },
                ) {
                    State::Pending(recipe) => Claim::Granted(recipe),
                    _ => unreachable!("the state was just seen to be pending"),
                }
            }
        }
    }

    pub fn settle(&self, outcome: O) {
        self.claimed().end_claim(State::Settled(outcome));
        self.claimed().is_settled.store(true, Ordering::Release);
    }

    #[inline]
    fn tracked(&self) -> Option<&Tracked<R, O>> {
        if let Self::Tracked(tracked) = self { Some(tracked) } else { None }
    }

    fn claimed(&self) -> &Tracked<R, O> {
        self.tracked().expect("only a node with a recipe is ever claimed")
    }
}

impl<R, O> Tracked<R, O> {
    #[inline]
    fn state(&self) -> MutexGuard<'_, State<R, O>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end_claim(&self, next: State<R, O>) {
        // Waking costs a system call, so it is only done when someone waits.
        if let State::Claimed { is_awaited: true, .. } = mem::replace(&mut *self.state(), next) {
            self.unclaimed.notify_all();
        }
    }

    fn wait_until_unclaimed(&self) {
        let mut state = self.state();
        while let State::Claimed { is_awaited, .. } = &mut *state {
            *is_awaited = true;
            state = self.unclaimed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// One try at claiming all the nodes that an evaluation needs.
pub(super) trait Attempt {
    type Node;
    type Recipe;
    type Outcome;

    fn progress(node: &Self::Node) -> &Progress<Self::Recipe, Self::Outcome>;
    /// Stops at the first node that is [busy](Claim::Busy), and returns it.
    fn claim_all(&mut self) -> Result<(), Self::Node>;
    /// All that it was granted.
    fn into_claims(self) -> impl Iterator<Item = (Self::Node, Self::Recipe)>;
}

/// The first attempt that gets all its nodes.
#[inline]
pub(super) fn claim_together<A: Attempt>(start: impl Fn() -> A) -> A {
    loop {
        let mut attempt = start();
        let Err(busy) = attempt.claim_all() else { return attempt };
        for (node, recipe) in attempt.into_claims() {
            A::progress(&node).claimed().end_claim(State::Pending(recipe));
        }
        A::progress(&busy).claimed().wait_until_unclaimed();
    }
}

/// Marks a running evaluation. They nest when a step is itself computed by tensor ops.
pub(crate) struct Evaluation {
    id: u64,
}

thread_local! {
    static RUNNING: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

impl Evaluation {
    pub fn start() -> Evaluation {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        RUNNING.with(|running| running.borrow_mut().push(id));
        Evaluation { id }
    }

    fn is_on_this_thread(id: u64) -> bool {
        RUNNING.with(|running| running.borrow().contains(&id))
    }
}

impl Drop for Evaluation {
    fn drop(&mut self) {
        RUNNING.with(|running| running.borrow_mut().pop());
    }
}
