//! The processes of a job, and groups of them.

#[cfg(feature = "mpi")]
mod combine;
#[cfg_attr(not(feature = "mpi"), path = "unlinked.rs")]
pub(crate) mod link;

use std::env;
use std::sync::Arc;

use crate::{Result, Tensor};

/// The variables in which Open MPI, MPICH and Slurm's `srun` say how many processes they started.
const LAUNCHED_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Processes that compute together, each known by its *rank*.
///
/// Every rank of a group must make the same collectives, in the same order. Outside [`compile`](crate::compile) one
/// runs at the call that makes it, and inside at every call of the plan, whether or not its result is read. If the
/// ranks disagree on the operation, shape or dtype, or one has failed or ended, the result carries an error.
///
/// ```
/// # use tallow_core::*;
/// let world = Group::world()?;
/// let count = world.all_sum(&Tensor::new(1i64));
/// assert_eq!(count.item::<i64>()?, world.size() as i64);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Their ranks in the world, in rising order. A group of one has no need of its own.
    members: Arc<[usize]>,
    rank: usize,
}

impl Group {
    /// All the processes that `mpirun` or `srun` started with this one, or this one alone if neither did.
    ///
    /// Under a launcher, the first call starts MPI and waits for the other ranks. Make it before computing
    /// anything, so that the thread pool fits this rank's share of the cores. It is an error to be one of several
    /// processes without the feature `mpi`.
    pub fn world() -> Result<Group> {
        match LAUNCHED_SIZES.iter().find_map(|name| env::var(name).ok()?.parse().ok()) {
            Some(size @ 2..) => Ok(Group { rank: link::join(size)?, members: (0..size).collect() }),
            _ => Ok(Group::alone()),
        }
    }

    /// This process by itself. Its collectives return their input.
    pub fn alone() -> Group {
        Group { members: Arc::new([0]), rank: 0 }
    }

    /// This process's place in the group, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many processes the group has.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The subgroup of the ranks that give the same `color`, in the order that they have here. It is a collective.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let world = Group::world()?;
    /// let pair = world.split(world.rank() / 2)?;
    /// assert_eq!(pair.rank(), world.rank() % 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, color: usize) -> Result<Group> {
        let colors = self.all_gather(&Tensor::new([color as u64]), 0).to_vec::<u64>()?;
        let ranks = || (0..self.size()).filter(|&rank| colors[rank] == color as u64);
        Ok(Group {
            members: ranks().map(|rank| self.members[rank]).collect(),
            rank: ranks().take_while(|&rank| rank < self.rank).count(),
        })
    }

    /// Waits until every rank has an outcome, and gives all of them an error if any has one.
    ///
    /// A rank that is still at another collective gets the error there. So ranks that end a piece of work with
    /// this are in step again, however it failed. With `Ok(())` it is a barrier.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        if self.size() == 1 {
            return outcome;
        }
        let others = link::agree(self, outcome.as_ref().err());
        outcome.and_then(|value| others.map(|()| value))
    }

    /// The bytes of tensors that this process has sent to others so far, in any group.
    pub fn bytes_sent(&self) -> u64 {
        link::bytes_sent()
    }
}

/// [`Group::alone`].
impl Default for Group {
    fn default() -> Group {
        Group::alone()
    }
}
