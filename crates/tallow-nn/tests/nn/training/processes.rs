//! Tests that need a process of their own. Each runs this binary again, and plays the child there.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use tempfile::tempdir;

use super::toy;

const CHILD: &str = "TALLOW_TEST_CHILD";

fn child(test: &str, argument: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("training::processes::{test}")]).env(CHILD, argument);
    command
}

#[test]
fn a_run_killed_again_and_again_ends_with_the_same_files() {
    const STEPS: u64 = 40;
    if let Some(folder) = env::var_os(CHILD) {
        drop(toy::run(folder.as_ref(), STEPS).unwrap());
        // Waits for the kill, or for the parent to end.
        return drop(io::stdin().read(&mut [0]));
    }
    let (whole, killed) = (tempdir().unwrap(), tempdir().unwrap());
    drop(toy::run(whole.path(), STEPS).unwrap());
    let log_size = |folder: &Path| fs::metadata(folder.join("log.csv")).map_or(0, |log| log.len());
    let is_saving = || {
        let mut names = fs::read_dir(&killed).unwrap().map(|entry| entry.unwrap().file_name());
        names.any(|name| name.to_string_lossy().starts_with(".tallow-checkpoint"))
    };

    for round in 0..12 {
        let mut command = child("a_run_killed_again_and_again_ends_with_the_same_files", killed.path());
        let mut run = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        // Even rounds strike as the log grows, and odd ones while a checkpoint is half written.
        let (full, mark) = (log_size(whole.path()), log_size(whole.path()) * round / 14 + 1);
        while log_size(killed.path()) < if round % 2 == 0 || is_saving() { mark } else { full } {
            assert!(run.try_wait().unwrap().is_none(), "the run failed in round {round}");
            thread::yield_now();
        }
        run.kill().unwrap();
        assert!(!run.wait().unwrap().success());
    }
    drop(toy::run(killed.path(), STEPS).unwrap());
    assert!(toy::files(killed.path()) == toy::files(whole.path()));
}

#[cfg(target_os = "linux")]
#[test]
fn memory_is_flat_over_ten_thousand_steps_that_nobody_reads() {
    use tallow_core::{DType, Key, Tensor, value_and_grad};
    use tallow_nn::optim::AdamW;
    use tallow_nn::{Context, Dropout, Module};

    if env::var_os(CHILD).is_none() {
        let output =
            child("memory_is_flat_over_ten_thousand_steps_that_nobody_reads", ".".as_ref()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("1 passed"), "{report}");
    }
    let peak_kilobytes = || -> u64 {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let mut weight = Tensor::ones([256], DType::F32);
    let (mut adam, mut context) = (AdamW::new(1e-3, &weight), Context::training(Key::new(0), &weight));
    let (mut total, mut early) = (Tensor::new(0.0f32), 0);
    for step in 0..10_000 {
        let loss = |weight: &Tensor| Dropout::new(0.5).forward(weight, &mut context).square().sum(..);
        let (loss, gradient) = value_and_grad(loss, &weight);
        (weight, adam) = adam.update(weight, &gradient);
        total += loss;
        if step == 3_000 {
            early = peak_kilobytes();
        }
    }
    // Keeping a single tensor from each step would take 7 MB.
    assert!(peak_kilobytes() < early + 2_000, "from {early} to {} kB", peak_kilobytes());
    assert!(total.item::<f32>().unwrap() > 0.0 && weight.abs().max(..).item::<f32>().unwrap() < 0.1);
}
