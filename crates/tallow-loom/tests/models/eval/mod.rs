#[path = "../../../../tallow-core/src/eval/claims.rs"]
mod claims;

mod sync {
    pub use loom::sync::atomic::AtomicBool;
    pub use loom::sync::{Condvar, Mutex, MutexGuard};

    /// Loom's macro doesn't take `const`.
    macro_rules! constant_thread_local {
        (static $name:ident: $type:ty = const $value:block;) => {
            loom::thread_local!(static $name: $type = $value);
        };
    }
    pub(super) use constant_thread_local as thread_local;
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::thread;

use crate::check;
use claims::{Attempt, Claim, Evaluation, Progress, claim_together};

/// A node's value is one more than the sum of its inputs, and its recipe is their list.
#[derive(Clone)]
struct Node {
    progress: Arc<Progress<Vec<Node>, usize>>,
    /// Larger than its inputs' depths.
    depth: usize,
    /// How often it was computed. Loom doesn't see this, so it orders nothing.
    runs: Arc<AtomicUsize>,
}

impl Node {
    fn new(inputs: &[&Node]) -> Node {
        let mut progress = Progress::pending(Vec::new());
        progress.recipe_mut().unwrap().extend(inputs.iter().copied().cloned());
        let depth = inputs.iter().map(|input| input.depth + 1).sum();
        Node { progress: Arc::new(progress), depth, runs: Arc::default() }
    }

    fn value(&self) -> usize {
        self.progress.with_outcome(|&value| Some(value)).expect("the node has no value yet")
    }
}

/// Claims from the roots down, as the product's collector does.
struct Collector<'a> {
    roots: &'a [Node],
    evaluation: &'a Evaluation,
    claimed: Vec<(Node, Vec<Node>)>,
}

impl Collector<'_> {
    fn claim(&mut self, node: &Node) -> Result<(), Node> {
        match node.progress.claim(self.evaluation, self.claimed.len() as u32) {
            Claim::Granted(inputs) => {
                self.claimed.push((node.clone(), inputs.clone()));
                return inputs.iter().try_for_each(|input| self.claim(input));
            }
            Claim::Own(place) => assert!(Arc::ptr_eq(&self.claimed[place as usize].0.runs, &node.runs)),
            Claim::Enclosing => panic!("another thread's evaluation was taken for this one's"),
            Claim::Busy => return Err(node.clone()),
            Claim::Settled(value) => assert!(value > 0),
        }
        Ok(())
    }
}

impl Attempt for Collector<'_> {
    type Node = Node;
    type Recipe = Vec<Node>;
    type Outcome = usize;

    fn progress(node: &Node) -> &Progress<Vec<Node>, usize> {
        &node.progress
    }

    fn claim_all(&mut self) -> Result<(), Node> {
        self.roots.iter().try_for_each(|root| self.claim(root))
    }

    fn into_claims(self) -> impl Iterator<Item = (Node, Vec<Node>)> {
        self.claimed.into_iter()
    }
}

fn evaluate(roots: &[Node]) -> Vec<usize> {
    if !roots.iter().all(|root| root.progress.is_settled()) {
        let evaluation = &Evaluation::start();
        let mut claimed = claim_together(|| Collector { roots, evaluation, claimed: Vec::new() }).claimed;
        claimed.sort_by_key(|(node, _)| node.depth);
        for (node, inputs) in claimed {
            assert_eq!(node.runs.fetch_add(1, Relaxed), 0, "a node was computed twice");
            node.progress.settle(1 + inputs.iter().map(Node::value).sum::<usize>());
        }
    }
    roots.iter().map(Node::value).collect()
}

/// Evaluates each list of roots on a thread of its own.
fn race<const THREADS: usize>(roots: [&[&Node]; THREADS]) -> [Vec<usize>; THREADS] {
    let spawn = |roots: &[&Node]| {
        let roots: Vec<_> = roots.iter().copied().cloned().collect();
        thread::spawn(move || evaluate(&roots))
    };
    roots.map(spawn).map(|thread| thread.join().unwrap())
}

#[test]
fn a_shared_node_is_computed_once_and_all_its_waiters_are_woken() {
    check(2, || {
        let shared = Node::new(&[]);
        assert_eq!(race([&[&shared]; 3]), [[1]; 3]);
    });
}

#[test]
fn evaluations_that_claim_in_opposite_orders_both_end() {
    check(3, || {
        let (a, b) = (Node::new(&[]), Node::new(&[]));
        assert_eq!(race([&[&a, &b], &[&b, &a]]), [[1, 1]; 2]);
    });
}

#[test]
fn nodes_that_are_given_back_keep_their_recipes() {
    check(3, || {
        let bottom = Node::new(&[]);
        let middle = Node::new(&[&bottom]);
        let top = Node::new(&[&middle, &bottom]);
        assert_eq!(race([&[&top], &[&bottom, &middle]]), [vec![4], vec![1, 2]]);
    });
}

#[test]
fn three_evaluations_in_a_ring_all_end() {
    check(2, || {
        let [a, b, c] = [(); 3].map(|()| Node::new(&[]));
        assert_eq!(race([&[&a, &b], &[&b, &c], &[&c, &a]]), [[1, 1]; 3]);
    });
}

#[test]
fn a_nested_evaluation_waits_for_other_threads_but_not_for_its_own() {
    check(3, || {
        let ready = Node { progress: Arc::new(Progress::Given(5)), ..Node::new(&[]) };
        let (held, shared) = (Node::new(&[]), Node::new(&[&ready]));
        let roots = [shared.clone(), held.clone()];
        let outer = Evaluation::start();
        assert!(matches!(held.progress.claim(&outer, 0), Claim::Granted(_)));
        let other = thread::spawn(move || evaluate(&roots));
        assert!(matches!(held.progress.claim(&Evaluation::start(), 0), Claim::Enclosing));
        held.progress.settle(evaluate(&[shared])[0]);
        assert_eq!(other.join().unwrap(), [6, 6]);
    });
}
