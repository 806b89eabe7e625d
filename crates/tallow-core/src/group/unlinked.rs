//! What stands for `link` without the feature `mpi`, where every group is one process.

use super::Group;
use crate::array::Array;
use crate::error::bail;
use crate::primitive::Collective;
use crate::{Error, Result};

pub(super) fn join(size: usize) -> Result<usize> {
    bail!(Unsupported, "this is one of {size} ranks, but Tallow was built without the feature `mpi`")
}

pub(super) fn bytes_sent() -> u64 {
    0
}

pub(super) fn agree(_: &Group, _: Option<&Error>) -> Result<()> {
    Ok(())
}

pub(crate) fn run(_: &Collective, _: Array, _: &[usize]) -> Result<Array> {
    unreachable!("a group of one makes no collectives")
}

pub(crate) fn fail(_: &Collective, _: &Error) {}
