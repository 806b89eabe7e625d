//! Running collectives, on the bytes of arrays.

use std::sync::OnceLock;

use tallow_mpi::{Call, Exchange, World};

use super::Group;
use super::combine::combine;
use crate::array::Array;
use crate::backend::dense_copy;
use crate::error::ensure;
use crate::primitive::{Collective, Combination, Pattern, Rules};
use crate::{Error, ErrorKind, Result};

static WORLD: OnceLock<&World> = OnceLock::new();

fn among_ranks(cause: String) -> Error {
    Error::new(ErrorKind::Distributed, cause)
}

/// This process's rank among the `size` that the launcher says it started.
pub(super) fn join(size: usize) -> Result<usize> {
    let world = World::join().map_err(among_ranks)?;
    ensure!(
        world.size() == size,
        Distributed,
        "the launcher started {size} ranks, but MPI knows of {}; under Slurm, try `srun --mpi=pmix`",
        world.size()
    );
    Ok(WORLD.get_or_init(|| world).rank())
}

pub(super) fn bytes_sent() -> u64 {
    WORLD.get().map_or(0, |world| world.bytes_sent())
}

fn start(call: Call) -> Result<Exchange> {
    WORLD.get().expect("a group of several comes from the world").exchange(call).map_err(among_ranks)
}

fn start_without_data<'a>(group: &'a Group, operation: &'a str) -> Result<Exchange<'a>> {
    start(Call { members: &group.members, operation, dtype: "", shape: &[] })
}

pub(super) fn agree(group: &Group, failure: Option<&Error>) -> Result<()> {
    start_without_data(group, "agree")?.agree(failure.map(Error::message)).map_err(among_ranks)
}

/// The result for this rank's `x`, which has the given `shape`.
pub(crate) fn run(collective: &Collective, x: Array, shape: &[usize]) -> Result<Array> {
    let (Collective { group, pattern }, dtype) = (collective, x.dtype);
    let operation = match *pattern {
        Pattern::SumGradients => return Ok(x),
        Pattern::Broadcast(root) => format!("broadcast from {root}"),
        Pattern::Send(peer) => format!("send from {} to {peer}", group.rank),
        Pattern::Receive(peer) => format!("send from {peer} to {}", group.rank),
        _ => collective.name().to_owned(),
    };
    let give_up = |error: &Error| fail(collective, error);
    let x = if collective.reads_input() { dense_copy(x).inspect_err(give_up)? } else { x };
    let data = x.as_dense().unwrap_or_default();
    let call = Call { members: &group.members, operation: &operation, dtype: dtype.name(), shape: x.shape() };
    if let Pattern::Send(peer) = *pattern {
        start(call)?.send(peer, data);
        return Ok(x);
    }
    let by = |combination| move |terms: &[&[u8]], out: &mut [u8]| combine(combination, dtype, terms, out);
    let mut result = Array::stale(dtype, shape).inspect_err(give_up)?;
    let (exchange, out) = (start(call)?, result.elements_mut());
    match *pattern {
        Pattern::Reduce(combination) => exchange.all_reduce(data, dtype.size(), &by(combination), out),
        Pattern::SumPartials => exchange.all_reduce(data, dtype.size(), &by(Combination::Sum), out),
        Pattern::SumScatter => exchange.reduce_scatter(data, &by(Combination::Sum), out),
        Pattern::Gather | Pattern::GatherPartials => exchange.all_gather(data, out),
        Pattern::Broadcast(root) => exchange.broadcast(root, data, out),
        Pattern::Receive(peer) => exchange.receive(peer, out),
        Pattern::Send(_) | Pattern::SumGradients => unreachable!("these give their input back"),
    }
    .map_err(among_ranks)?;
    Ok(result)
}

/// Takes this rank's turn at a collective that it has no input or memory for. If it skipped the turn, the others
/// would pair this collective with its next one. A receive with no memory to take its message has to leave it.
pub(crate) fn fail(collective: &Collective, error: &Error) {
    let peer = match collective.pattern {
        Pattern::Receive(_) | Pattern::SumGradients => return,
        Pattern::Send(peer) => Some(peer),
        _ => None,
    };
    if let Ok(exchange) = start_without_data(&collective.group, collective.name()) {
        exchange.fail(error.message(), peer);
    }
}
