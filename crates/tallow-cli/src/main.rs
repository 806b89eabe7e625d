//! The `tallow` program.

#![forbid(unsafe_code)]

mod commands;
mod device;
mod generation;
mod help;
mod input;
mod model;
mod output;
mod progress;
mod ranks;
mod spans;

use std::env;
use std::process::ExitCode;

use clap::Parser;
use tallow::{Error, ErrorKind};

use commands::Command;
use help::examples;
use output::{Stop, report};
use spans::SpanOptions;

/// Runs pretrained models on this machine.
#[derive(Parser)]
#[command(name = "tallow", version)]
#[command(after_help = examples(&[r#"tallow embed "a cat" "a dog""#, "tallow generate --help"]))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    spans: SpanOptions,
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => return show_usage(&usage),
    };
    match ranks::agreed(run(arguments)) {
        Ok(()) | Err(Stop::ClosedPipe) => ExitCode::SUCCESS,
        Err(Stop::Failed(error)) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Prints the help, or the mistake in the arguments.
fn show_usage(usage: &clap::Error) -> ExitCode {
    if env::args_os().any(|argument| argument == "--tensor-parallel") {
        // Ranks that can't join each speak for themselves.
        let _ = ranks::join();
    }
    if !ranks::is_silent() {
        let _ = usage.print();
    }
    // The first rank may have other arguments, and then this is how it hears of the mistake.
    let mistake = Error::new(ErrorKind::InvalidInput, usage.to_string().trim_start_matches("error: "));
    let outcome = ranks::group().agree(if usage.use_stderr() { Err(mistake) } else { Ok(()) });
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: Arguments) -> Result<(), Stop> {
    // This comes first, so that only one rank reports whatever else is wrong.
    if arguments.command.is_tensor_parallel() {
        ranks::join()?;
    }
    tallow::check_environment()?;
    let recording = arguments.spans.record()?;
    let outcome = arguments.command.run();
    match (outcome, recording.finish()) {
        (Ok(()) | Err(Stop::ClosedPipe), Err(error)) => Err(error.into()),
        (outcome, _) => outcome,
    }
}
