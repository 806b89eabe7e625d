//! Sharing a machine's cores among its ranks.

#![allow(unsafe_code)]

use std::{env, fs, mem};

use libc::cpu_set_t;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

const MOST_CORES: usize = 8 * size_of::<cpu_set_t>();

/// Confines this process to its part of the cores that the launcher gave several ranks together.
///
/// The thread pool takes its size from what is left. A user who sets that size has shared the cores out already.
pub(crate) fn take_share(world: &SimpleCommunicator) {
    let (machine, own) = (world.split_shared(0), allowed_cores());
    let mut all = vec![0; own.len() * machine.size() as usize];
    machine.all_gather_into(&own[..], &mut all[..]);
    let sharers =
        |ranks: i32| all.chunks(own.len()).take(ranks as usize).filter(|other| *other == own).count();
    let (place, count) = (sharers(machine.rank()), sharers(machine.size()));
    let cores: Vec<_> = (0..MOST_CORES).filter(|&core| own[core] == 1).collect();
    if count > 1
        && !cores.is_empty()
        && env::var_os("TALLOW_THREADS").is_none_or(|threads| threads.is_empty())
    {
        let [start, end] = [place, place + 1].map(|place| place * cores.len() / count);
        confine_to(&cores[start..end.max(start + 1)]);
    }
}

/// For each core, 1 if this thread may run on it. All are 0 if the system won't say.
fn allowed_cores() -> Vec<u8> {
    // SAFETY: a set is plain bits, the call gets its true size, and each core lies within it.
    unsafe {
        let mut set: cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..MOST_CORES).map(|core| libc::CPU_ISSET(core, &set).into()).collect()
    }
}

/// Moves every thread, since the pool may be running already. One that the system won't move stays as it is.
fn confine_to(cores: &[usize]) {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // SAFETY: a set is plain bits, each core lies within it, and the call gets its true size.
        unsafe {
            let mut set: cpu_set_t = mem::zeroed();
            cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
            libc::sched_setaffinity(thread, size_of_val(&set), &set);
        }
    }
}
