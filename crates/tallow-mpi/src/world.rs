//! Joining the job, and leaving it as the process ends.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::process;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::traits::Communicator;

use crate::post::{Kind, Post};
use crate::{Call, Exchange, Result};

/// How long a rank that fails lets the others report their own errors before it has the job killed.
const GRACE: Duration = Duration::from_secs(5);

static WORLD: OnceLock<Result<World>> = OnceLock::new();

/// All the ranks of the job.
pub struct World {
    rank: usize,
    size: usize,
    /// A forked child has a copy of all this, and no place in the job.
    process: u32,
    bytes_sent: AtomicU64,
    /// Taken as the process ends.
    state: Mutex<Option<State>>,
}

pub(crate) struct State {
    pub post: Post,
    pub scratch: Vec<u8>,
    /// Dropping it finalizes MPI, so it comes last.
    universe: Universe,
}

// SAFETY: MPI was initialised for calls from any thread, one at a time, and the state is only reached through a mutex.
unsafe impl Send for State {}

impl World {
    /// The job that this process was launched in. The first call initialises MPI, and waits for the other ranks.
    pub fn join() -> Result<&'static World> {
        WORLD.get_or_init(World::start).as_ref().map_err(String::clone)
    }

    fn start() -> Result<World> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or("something else in this process has already initialised MPI")?;
        if threading < Threading::Serialized {
            return Err("this MPI library can't be called from more than one thread".into());
        }
        let ranks = universe.world();
        #[cfg(target_os = "linux")]
        crate::cores::take_share(&ranks);
        leave_at_exit();
        Ok(World {
            rank: ranks.rank() as usize,
            size: ranks.size() as usize,
            process: process::id(),
            bytes_sent: AtomicU64::new(0),
            state: Mutex::new(Some(State { post: Post::new(&ranks), scratch: Vec::new(), universe })),
        })
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes of data that this rank has given others so far, without labels.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Relaxed)
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.bytes_sent.fetch_add(bytes as u64, Relaxed);
    }

    /// Starts a collective. Other threads' wait until it is over.
    pub fn exchange<'a>(&'a self, call: Call<'a>) -> Result<Exchange<'a>> {
        if process::id() != self.process {
            return Err("a forked process isn't one of the ranks".into());
        }
        let state = self.state.lock().ok().filter(|state| state.is_some());
        Ok(Exchange::new(self, state.ok_or("this rank has left the job")?, call))
    }
}

/// Tells the others, who then get errors instead of waiting, and finalizes MPI once they have ended too.
fn leave(status: c_int) {
    let Some(world) = WORLD.get().and_then(|world| world.as_ref().ok()) else { return };
    // To end in the middle of a collective is to crash, and the launcher will treat it so.
    let take = || world.state.try_lock().ok()?.take();
    let Some(mut state) = (process::id() == world.process).then(take).flatten() else { return };
    let (start, others) = (Instant::now(), (0..world.size).filter(|&rank| rank != world.rank));
    state.post.send(Kind::Goodbye, &others.clone().map(|rank| (rank, Vec::new())).collect::<Vec<_>>());
    state.post.wait_for(|inboxes| {
        if status != 0 && start.elapsed() > GRACE {
            state.universe.world().abort(status);
        }
        others.clone().all(|rank| inboxes[rank].has_ended).then_some(())
    });
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn leave_at_exit() {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        leave(status);
    }
    // SAFETY: the handler lives as long as the process, and ignores its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Only glibc tells a handler the exit status.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn leave_at_exit() {
    extern "C" fn handler() {
        leave(0);
    }
    // SAFETY: the handler lives as long as the process.
    unsafe { libc::atexit(handler) };
}
