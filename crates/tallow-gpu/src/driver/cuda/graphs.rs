//! CUDA graphs for replayed plans.
//!
//! A batch from a replay is captured the second time that its kernels come in that order. From then on it is one
//! launch. If its sizes or addresses have changed, as a growing cache's do, the graph is updated in place.

use std::hash::{Hash, Hasher};
use std::mem::MaybeUninit;

use cudarc::driver::{result as api, sys};
use rustc_hash::{FxHashSet, FxHasher};

use crate::Result;
use crate::driver::Command;

/// Fewer launches cost less than a graph's does.
const FEWEST_COMMANDS: usize = 4;
const MAX_GRAPHS: usize = 128;
const MAX_OUTLINES: usize = 4096;
/// State that goes in and comes back alternates between two sets of blocks.
const GRAPHS_PER_OUTLINE: usize = 2;

/// What batches that one graph can serve have in common, if this one is worth a graph.
pub(super) fn outline(part: usize, commands: &[Command]) -> Option<u64> {
    let mut hasher = FxHasher::default();
    part.hash(&mut hasher);
    commands.iter().for_each(|command| command.work.hash(&mut hasher));
    (commands.len() >= FEWEST_COMMANDS).then(|| hasher.finish())
}

#[derive(Debug, PartialEq)]
pub(super) enum Seen<G> {
    Never,
    Exactly(G),
    /// With other parameters. There may be a graph to update.
    Roughly(Option<G>),
}

pub(super) struct Graphs<G> {
    outlines: FxHashSet<u64>,
    /// The one used last comes last.
    kept: Vec<(u64, Vec<Command>, G)>,
}

impl<G> Default for Graphs<G> {
    fn default() -> Self {
        Self { outlines: FxHashSet::default(), kept: Vec::new() }
    }
}

impl<G> Graphs<G> {
    pub fn take(&mut self, outline: u64, commands: &[Command]) -> Seen<G> {
        if self.outlines.len() == MAX_OUTLINES {
            self.outlines.clear();
        }
        if self.outlines.insert(outline) {
            return Seen::Never;
        }
        let alike: Vec<_> = (0..self.kept.len()).filter(|&index| self.kept[index].0 == outline).collect();
        match alike.iter().find(|&&index| self.kept[index].1 == commands) {
            Some(&index) => Seen::Exactly(self.kept.remove(index).2),
            None => Seen::Roughly((alike.len() >= GRAPHS_PER_OUTLINE).then(|| self.kept.remove(alike[0]).2)),
        }
    }

    pub fn keep(&mut self, outline: u64, commands: Vec<Command>, graph: G) {
        if self.kept.len() == MAX_GRAPHS {
            self.kept.remove(0);
        }
        self.kept.push((outline, commands, graph));
    }
}

/// An instantiated graph. The context that it was made in must be current for each use, dropping included.
pub(super) struct Graph(sys::CUgraphExec);

impl Graph {
    /// A graph of what `issue` sends to `stream`, none of which runs. It is `old`, if that can be made to fit.
    pub fn capture(
        stream: sys::CUstream,
        old: Option<Graph>,
        issue: impl FnOnce() -> Result<()>,
    ) -> Option<Graph> {
        // SAFETY: the stream is alive, and its owner's lock keeps other threads off it until the capture has ended.
        unsafe {
            api::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
        }
        .ok()?;
        let issued = issue();
        // SAFETY: this thread began the capture. It is ended even after a failure, which frees the stream.
        let captured = unsafe { api::stream::end_capture(stream) }.ok().filter(|graph| !graph.is_null())?;
        let updated = |old: &Graph| {
            let mut details = MaybeUninit::uninit();
            // SAFETY: both graphs are alive, and launches that are under way keep the parameters that they had.
            unsafe { sys::cuGraphExecUpdate_v2(old.0, captured, details.as_mut_ptr()) }.result().is_ok()
        };
        let instantiated = || {
            let mut graph = std::ptr::null_mut();
            // SAFETY: the captured graph is alive, and the call writes one handle.
            unsafe { sys::cuGraphInstantiateWithFlags(&mut graph, captured, 0) }
                .result()
                .ok()
                .map(|()| Graph(graph))
        };
        let graph = issued.ok().and_then(|()| old.filter(updated).or_else(instantiated));
        // SAFETY: an instantiated graph is a copy, which doesn't need the captured one.
        let _ = unsafe { api::graph::destroy(captured) };
        graph
    }

    pub fn launch(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: it holds the commands that are being submitted, whose memory is therefore allocated.
        Ok(unsafe { api::graph::launch(self.0, stream) }?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is its only owner. One that is still running is freed when it ends.
        let _ = unsafe { api::graph::exec_destroy(self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Work;

    #[test]
    fn a_batch_is_captured_when_it_comes_again_and_then_launched_or_updated() {
        let batch =
            |address| vec![Command { work: Work::Kernel(0), addresses: vec![address], words: vec![1] }; 4];
        let (mut graphs, key) = (Graphs::default(), outline(0, &batch(1)).unwrap());
        assert_eq!([outline(0, &batch(2)), outline(0, &batch(1)[..3])], [Some(key), None]);
        assert_ne!(outline(1, &batch(1)), Some(key));

        assert_eq!(graphs.take(key, &batch(1)), Seen::Never);
        let steps = [
            (1, Seen::Roughly(None)),
            (2, Seen::Roughly(None)),
            (1, Seen::Exactly(1)),
            (3, Seen::Roughly(Some(2))),
            (1, Seen::Exactly(1)),
        ];
        for (address, expected) in steps {
            assert_eq!(graphs.take(key, &batch(address)), expected);
            graphs.keep(key, batch(address), address);
        }
    }
}
