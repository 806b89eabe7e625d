//! An optimised graph, for people to read.

use std::fmt;

use crate::Result;
use crate::graph::Graph;
use crate::graph::passes::memory::peak_bytes;

/// The kernel calls that a [`Compiled`](crate::Compiled) function makes for one argument. It prints as text.
///
/// The text is for people, and changes as the compiler does.
#[derive(Clone)]
pub struct Plan {
    graph: Graph,
    peak_memory: usize,
}

impl Plan {
    /// Every size in `graph` must be a number.
    pub(super) fn new(graph: Graph) -> Result<Plan> {
        Ok(Plan { peak_memory: peak_bytes(&graph)?, graph })
    }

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
