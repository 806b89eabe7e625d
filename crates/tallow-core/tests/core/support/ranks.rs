//! Starting ranks on this machine. The tests of other crates use it too.

use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, PoisonError};

use tallow::Group;

/// Set in the ranks that [`launch`] starts.
const IN_RANK: &str = "TEST_RUNS_AS_RANK";

/// What Open MPI calls the ways that ranks can reach each other.
pub const SHARED_MEMORY: &str = "self,vader";
pub const TCP: &str = "self,tcp";

/// `mpirun` for any number of ranks on this machine. It ends a job that hangs.
pub fn mpirun(ranks: usize, transport: &str) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["-n", &ranks.to_string(), "--oversubscribe", "--bind-to", "none", "--timeout", "200"]);
    let settings =
        [("pml", "ob1"), ("btl", transport), ("oob_tcp_if_include", "lo"), ("btl_tcp_if_include", "lo")];
    for (name, value) in settings {
        command.args(["--mca", name, value]);
    }
    // Tallow's waits give way by themselves, and better than Open MPI's do while other tests are running.
    command.args(["--mca", "mpi_yield_when_idle", "0"]);
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        command.arg("--allow-run-as-root");
    }
    command.stdin(Stdio::null());
    command
}

/// Runs one job at a time, since two `mpirun`s that start together race for their session folder.
pub fn finish(job: &mut Command) -> Output {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let output = job.output().expect("these tests need Open MPI's mpirun");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("time limit"), "the job hung: {output:?}");
    output
}

/// The world, if this process is a rank that a test started.
pub fn as_rank() -> Option<Group> {
    std::env::var_os(IN_RANK).map(|_| Group::world().unwrap())
}

/// Runs the calling test again on each rank of `job`. Gives whether all passed, and what they printed.
pub fn launch(mut job: Command) -> (bool, String) {
    let test = std::thread::current().name().unwrap().to_string();
    job.env(IN_RANK, "1").arg(std::env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
    let Output { status, stdout, stderr } = finish(&mut job);
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(printed.contains("running 1 test"), "{printed}");
    (status.success(), printed)
}

/// Runs `body` on every rank of a job of each of these sizes.
pub fn on_ranks(sizes: &[usize], body: impl FnOnce(&Group)) {
    on_ranks_over(SHARED_MEMORY, sizes, body);
}

pub fn on_ranks_over(transport: &str, sizes: &[usize], body: impl FnOnce(&Group)) {
    if let Some(world) = as_rank() {
        assert!(sizes.contains(&world.size()));
        return body(&world);
    }
    for &size in sizes {
        let (passed, printed) = launch(mpirun(size, transport));
        assert!(passed, "on {size} ranks: {printed}");
    }
}
