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

use std::process::ExitCode;

use clap::Parser;

use commands::Command;
use help::examples;
use output::{Stop, note};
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
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    match ranks::agreed(run(arguments)) {
        Ok(()) | Err(Stop::ClosedPipe) => ExitCode::SUCCESS,
        Err(Stop::Failed(error)) => {
            note(format_args!("error: {}", error.message()));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<(), Stop> {
    tallow::check_environment()?;
    let recording = arguments.spans.record()?;
    let outcome = arguments.command.run();
    match (outcome, recording.finish()) {
        (Ok(()) | Err(Stop::ClosedPipe), Err(error)) => Err(error.into()),
        (outcome, _) => outcome,
    }
}
