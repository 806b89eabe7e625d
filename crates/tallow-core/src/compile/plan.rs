//! An optimised graph, and replaying it.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;
use crate::array::Array;
use crate::array::arena::Arena;
use crate::dim::Symbols;
use crate::graph::passes::memory::peak_bytes;
use crate::graph::{Graph, Id, Machine};

pub(super) struct Replay {
    graph: Graph,
    readers: Vec<u32>,
    constants: Vec<(Id, Result<Array>)>,
    pub symbols: Symbols,
    /// One for each call that has run at the same time as others.
    workspaces: Mutex<Vec<Workspace>>,
}

/// What one call needs to itself, kept so that the next allocates nothing.
#[derive(Default)]
struct Workspace {
    /// The graph with numbers for its named sizes.
    graph: Graph,
    sizes: Option<Vec<usize>>,
    peak_bytes: usize,
    machine: Machine,
}

fn take<T>(pool: &Mutex<Vec<T>>) -> Option<T> {
    pool.lock().unwrap_or_else(PoisonError::into_inner).pop()
}

fn put<T>(pool: &Mutex<Vec<T>>, item: T) {
    pool.lock().unwrap_or_else(PoisonError::into_inner).push(item);
}

impl Replay {
    pub fn new(graph: Graph, symbols: Symbols) -> Replay {
        let constants = graph.constants.iter().map(|(&id, constant)| (id, constant.array())).collect();
        Replay { readers: graph.reader_counts(), constants, graph, symbols, workspaces: Mutex::default() }
    }

    fn with_sizes(&self, sizes: &[usize]) -> Result<Graph> {
        let mut graph = self.graph.clone();
        if !sizes.is_empty() {
            let mut substitute = self.symbols.substitution(|name| sizes[name].into());
            graph.for_each_size(&mut |size| *size = substitute(*size));
        }
        // Passes leave the specs of values that are gone, and those needn't make sense at these sizes.
        graph
            .steps
            .iter()
            .flat_map(|step| &step.outputs)
            .try_for_each(|&id| graph.spec(id).shape.validate())?;
        Ok(graph)
    }

    pub fn describe(&self, sizes: &[usize]) -> Result<Plan> {
        let graph = self.with_sizes(sizes)?;
        Ok(Plan { peak_memory: peak_bytes(&graph)?, graph })
    }

    /// The outputs, in the vector that held the arguments.
    pub fn run(
        &self,
        mut arguments: Vec<Array>,
        sizes: &[usize],
        arenas: &Mutex<Vec<Arc<Arena>>>,
    ) -> Result<Vec<Array>> {
        let mut workspace = take(&self.workspaces).unwrap_or_default();
        if workspace.sizes.as_deref() != Some(sizes) {
            workspace.graph = self.with_sizes(sizes)?;
            (workspace.peak_bytes, workspace.sizes) = (peak_bytes(&workspace.graph)?, Some(sizes.to_vec()));
        }
        let Workspace { graph, machine, peak_bytes, .. } = &mut workspace;
        // Gaps and the kernels' own copies need room too. What still doesn't fit is allocated as usual.
        let capacity = peak_bytes.saturating_mul(2).saturating_add(1 << 20);
        let arena = take(arenas)
            .filter(|arena| arena.capacity() >= capacity)
            .map_or_else(|| Arena::new(capacity), Ok)?;

        machine.reset(&self.readers);
        graph
            .inputs
            .iter()
            .zip(arguments.drain(..))
            .for_each(|(&id, argument)| machine.write(id, Ok(argument)));
        self.constants.iter().for_each(|(id, constant)| machine.write(*id, constant.clone()));
        arena.serve(|| machine.run(graph));
        let outcome = graph
            .outputs
            .iter()
            .try_for_each(|&id| machine.read(id)?.out_of_arena().map(|output| arguments.push(output)));
        machine.reset(&[]);
        put(arenas, arena);
        put(&self.workspaces, workspace);
        outcome.map(|()| arguments)
    }
}

/// The kernel calls that a [`Compiled`](crate::Compiled) function makes for one argument. It prints as text.
///
/// The text is for people, and changes as the compiler does.
#[derive(Clone)]
pub struct Plan {
    graph: Graph,
    peak_memory: usize,
}

impl Plan {
    /// The most bytes that results take at once, outputs included, and arguments and constants not.
    pub fn peak_memory(&self) -> usize {
        self.peak_memory
    }

    /// The plan in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        self.graph.to_dot(&self.summary())
    }

    fn summary(&self) -> String {
        format!("{} steps, peak memory {} bytes", self.graph.steps.len(), self.peak_memory)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "# {}\n{}", self.summary(), self.graph)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
