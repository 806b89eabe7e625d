//! Running an optimised graph on a call's argument.

use std::sync::{Arc, Mutex, PoisonError};

use super::places::Places;
use super::plan::Plan;
use crate::array::arena::{self, Arena};
use crate::backend::gpu;
use crate::graph::passes::memory::Footprint;
use crate::graph::{Graph, Machine};
use crate::tree::{Leaf, SAME_LEAVES};
use crate::{Dim, Result, Tensor, Tree};

/// Things that one call needs to itself: one for each call that has run at the same time as others.
pub(super) struct Spares<T>(Mutex<Vec<T>>);

impl<T> Spares<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    fn put(&self, spare: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(spare);
    }
}

pub(super) struct Replay {
    graph: Graph,
    /// One more for each constant, which so stays in the machine from call to call.
    readers: Vec<u32>,
    places: Places,
    footprint: Footprint,
    workspaces: Spares<Box<Workspace>>,
}

/// What a call leaves for the next, so that a call allocates nothing.
struct Workspace {
    /// A copy, with numbers for its named sizes.
    graph: Graph,
    machine: Machine,
    /// The named sizes that the graph and the fields below are set for.
    sizes: Vec<usize>,
    expressions: Vec<Dim>,
    arena_bytes: usize,
}

impl Replay {
    /// `results` are the sizes that the function returns beside its tensors.
    pub fn new(mut graph: Graph, results: &[Dim]) -> Result<Replay> {
        let (mut readers, places) = (graph.reader_counts(), Places::find(&mut graph, results)?);
        graph.constants.keys().for_each(|&id| readers[id as usize] += 1);
        Ok(Replay { footprint: Footprint::of(&graph), graph, readers, places, workspaces: Spares::new() })
    }

    fn workspace(&self, sizes: &[usize]) -> Result<Box<Workspace>> {
        let mut workspace = match self.workspaces.take() {
            Some(workspace) if workspace.sizes == sizes => return Ok(workspace),
            Some(workspace) => workspace,
            None => {
                let (graph, mut machine) = (self.graph.clone(), Machine::new(self.readers.clone()));
                graph.constants.iter().for_each(|(&id, constant)| machine.write(id, constant.stored()));
                Box::new(Workspace { graph, machine, sizes: vec![], expressions: vec![], arena_bytes: 0 })
            }
        };
        self.places.fill(&mut workspace.graph, sizes, &mut workspace.expressions)?;
        sizes.clone_into(&mut workspace.sizes);
        // Gaps and the kernels' own copies need room too. What still doesn't fit is allocated as usual.
        workspace.arena_bytes =
            self.footprint.bytes(&workspace.graph)?.saturating_mul(2).saturating_add(1 << 20);
        Ok(workspace)
    }

    pub fn describe(&self, sizes: &[usize]) -> Result<Plan> {
        Plan::new(self.workspace(sizes)?.graph)
    }

    /// Gives `result`, which has the form of the traced one, the leaves that follow from `argument`.
    ///
    /// A call that fails keeps no workspace, since its machine may hold values that were never read.
    pub fn run(
        &self,
        mut argument: impl Tree,
        sizes: &[usize],
        arenas: &Spares<Arc<Arena>>,
        result: &mut dyn Tree,
    ) -> Result<()> {
        let mut workspace = self.workspace(sizes)?;
        workspace.load(&mut argument, &self.readers)?;
        // Now the machine may be the only owner of an input, and free to overwrite it.
        drop(argument);
        workspace.run(arenas);
        workspace.unload(result, &self.places)?;
        self.workspaces.put(workspace);
        Ok(())
    }
}

impl Workspace {
    fn load(&mut self, argument: &mut dyn Tree, readers: &[u32]) -> Result<()> {
        let (mut inputs, mut outcome) = (self.graph.inputs.iter(), Ok(()));
        self.machine.restart(readers);
        argument.walk_mut(&mut |leaf| match leaf {
            Leaf::Tensor(tensor) if !tensor.is_absent() && outcome.is_ok() => {
                let id = *inputs.next().expect(SAME_LEAVES);
                outcome = tensor.stored().map(|array| self.machine.write(id, Ok(array)));
            }
            _ => {}
        });
        outcome
    }

    fn run(&mut self, arenas: &Spares<Arc<Arena>>) {
        let large_enough = arenas.take().filter(|arena| arena.capacity() >= self.arena_bytes);
        // The system may refuse that many addresses, and still have the memory that is really needed.
        let arena = large_enough.or_else(|| Arena::new(self.arena_bytes.checked_next_power_of_two()?).ok());
        let _batch = gpu::batch(true);
        let arena = arena::serve(arena, || self.machine.run(&self.graph));
        arena.into_iter().for_each(|arena| arenas.put(arena));
    }

    fn unload(&mut self, result: &mut dyn Tree, places: &Places) -> Result<()> {
        let (mut outputs, mut outcome) = (self.graph.outputs.iter(), Ok(()));
        result.walk_mut(&mut |leaf| match leaf {
            _ if outcome.is_err() => {}
            Leaf::Tensor(tensor) if tensor.is_absent() => {}
            Leaf::Tensor(tensor) => {
                let output = self.machine.read(*outputs.next().expect(SAME_LEAVES));
                let output = output.and_then(|output| output.out_of_arena());
                outcome = output.map(|output| *tensor = Tensor::computed_like(output, tensor));
            }
            Leaf::Size(size) => *size = places.value(*size, &self.expressions),
        });
        outcome
    }
}
