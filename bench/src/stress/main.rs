//! `tallow-stress growth` runs jobs at their usual size and at ten times that. `tallow-stress soak MINUTES`
//! calls shared models from eight threads. Both read their memory use from Linux's `/proc`.

#![forbid(unsafe_code)]

mod growth;
mod samples;
mod soak;

use std::process::ExitCode;
use std::time::Duration;

use tallow::{Error, ErrorKind, Result};

/// A line of the process's status, such as `VmRSS`, in megabytes.
fn memory(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kilobytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kilobytes.map(|size| size * 1024.0 / 1e6).ok_or_else(|| failure(format!("the status has no {field}")))
}

fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}

fn stress() -> Result<()> {
    tallow::check_environment()?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let usage = || failure("usage: tallow-stress growth [JOB [SIZE]], or tallow-stress soak MINUTES");
    let number = |text: &str| text.parse::<u32>().map_err(|_| usage());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["growth"] => growth::compare(None),
        ["growth", job] => growth::compare(Some(job)),
        ["growth", job, size] => growth::measure(job, number(size)? as usize),
        ["soak", minutes] => soak::run(Duration::from_secs(60) * number(minutes)?),
        _ => Err(usage()),
    }
}

fn main() -> ExitCode {
    stress()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
