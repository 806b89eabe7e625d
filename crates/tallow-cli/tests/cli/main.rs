//! The `tallow` program, run as a user runs it.

mod chat;
mod classify;
mod completions;
mod devices;
mod download;
mod embed;
#[cfg(target_os = "linux")]
mod exhaustion;
mod generate;
mod graphs;
#[allow(dead_code, reason = "the tests of tallow-io use the rest")]
#[path = "../../../tallow-io/tests/io/mock_hub.rs"]
mod mock_hub;
mod quantize;
#[cfg(feature = "mpi")]
#[allow(dead_code, reason = "the tests of tallow-core use the rest")]
#[path = "../../../tallow-core/tests/core/support/ranks.rs"]
mod ranks;
mod rerank;
#[cfg(feature = "mpi")]
mod tensor_parallel;
mod timing;
mod transcribe;
mod weight_files;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// The folder of a tiny model with random weights.
fn seeded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tallow-models/tests/fixtures/seeded").join(name)
}

/// A scratch folder to run the program in.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn tallow(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tallow"));
        command.args(arguments).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    /// `tallow embed` with a tiny model, which takes 20 tokens and gives 8 values.
    fn embed(&self, arguments: &[&str]) -> Command {
        let mut command = self.tallow(&["embed", "--model"]);
        command.arg(seeded("sentence")).args(arguments);
        command
    }
}

struct Printed {
    stdout: String,
    stderr: String,
}

impl Printed {
    fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn field(&self, name: &str) -> Vec<Value> {
        self.lines().iter().map(|line| line[name].clone()).collect()
    }
}

trait Run {
    fn exits_with(&mut self, code: i32) -> Printed;

    #[track_caller]
    fn succeeds(&mut self) -> Printed {
        self.exits_with(0)
    }

    #[track_caller]
    fn fails(&mut self, message: &str) -> Printed {
        let printed = self.exits_with(1);
        assert!(printed.stderr.contains(message), "{message:?} isn't in: {}", printed.stderr);
        printed
    }
}

impl Run for Command {
    #[track_caller]
    fn exits_with(&mut self, code: i32) -> Printed {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{stderr}");
        Printed { stdout, stderr }
    }
}

fn floats(values: &Value) -> Vec<f32> {
    serde_json::from_value(values.clone()).unwrap()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32]) {
    let close = actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-4);
    assert!(close && actual.len() == expected.len(), "{actual:?} isn't {expected:?}");
}

/// What sentence-transformers answers in the case `name` of a fixture file.
fn reference(file: &str, name: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(seeded("../").join(file)).unwrap()).unwrap()[name].take()
}
