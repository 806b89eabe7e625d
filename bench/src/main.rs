//! `tallow-bench [--device D] WORKLOAD [FILE]` times one workload through the public API, and prints a line of JSON.

#![forbid(unsafe_code)]

mod arrays;
mod conformer;
mod embedding;
mod language;
mod speech;
mod training;
mod vision;

use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tallow::io::ModelSource;
use tallow::{Device, Error, ErrorKind, Group, Result, Tensor};
use training::Mode;

/// One timed run.
type Run = Box<dyn FnMut() -> Result<()>>;

/// Prepares a workload, untimed, from the file that it was given if it takes one.
type Workload = fn(Option<&Path>) -> Result<Run>;

const WORKLOADS: &[(&str, Workload)] = &[
    ("sgemm-1024", |_| arrays::sgemm()),
    ("small-ops-1000", |_| arrays::small_ops()),
    ("embed-query", |_| embedding::forward(1, 12)),
    ("embed-batch", |_| embedding::forward(32, 128)),
    ("embed-corpus", embedding::corpus),
    ("cold-start", |_| embedding::cold_start()),
    ("fused-map", |_| arrays::fused_map()),
    ("per-example-grad", |_| arrays::per_example_grad()),
    ("train-tiny", |_| training::tiny(Mode::Compiled)),
    ("train-cnn", |_| training::cnn(Mode::Compiled)),
    ("train-gpt", |_| training::gpt(Mode::Compiled)),
    ("train-gpt-data-parallel", |_| training::gpt(Mode::DataParallel)),
    ("train-cnn-uncompiled", |_| training::cnn(Mode::Plain)),
    ("train-gpt-uncompiled", |_| training::gpt(Mode::Plain)),
    ("prefill-256", |file| language::feed(file, 0, 1, 256)),
    ("decode-64", |file| language::feed(file, 0, 64, 1)),
    ("decode-64-at-4096", |file| language::feed(file, 4096, 64, 1)),
    ("subsampling", |_| conformer::subsampling()),
    ("conformer", |_| conformer::encoder()),
    ("resnet50", |_| vision::resnet50()),
    ("whisper", speech::whisper),
    ("compile-gpt", |_| training::gpt(Mode::Compiling)),
    ("compile-10k-nodes", |_| arrays::compile_nodes(10_000)),
    ("compile-100k-nodes", |_| arrays::compile_nodes(100_000)),
];

static DEVICE: OnceLock<Device> = OnceLock::new();

/// Where the workloads compute.
fn device() -> Device {
    DEVICE.get().copied().unwrap_or_default()
}

fn on_device(model: impl Into<ModelSource>) -> ModelSource {
    model.into().with_device(device())
}

/// The median of at least three runs and 2.5 seconds, after two to warm up, as the peers are timed.
///
/// Under `mpirun`, a run takes as long as on the slowest rank.
fn median_time(mut start_run: Run, world: &Group) -> Result<Duration> {
    let mut run = || start_run().and_then(|()| device().synchronize());
    run()?;
    run()?;
    let (mut times, mut total) = (Vec::new(), Duration::ZERO);
    while times.len() < 3 || total.as_secs_f64() < 2.5 {
        let start = Instant::now();
        run()?;
        times.push(Duration::from_secs_f64(
            world.all_max(&Tensor::new(start.elapsed().as_secs_f64())).item()?,
        ));
        total += times[times.len() - 1];
    }
    times.sort();
    Ok((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2)
}

fn bench() -> Result<()> {
    tallow::check_environment()?;
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some(flag) = arguments.iter().position(|argument| argument == "--device") {
        let name = arguments.drain(flag..arguments.len().min(flag + 2)).nth(1).unwrap_or_default();
        let chosen = name.to_string_lossy().parse()?;
        DEVICE.get_or_init(|| chosen).check()?;
    }
    let mut arguments = arguments.into_iter();
    let (name, file) = (arguments.next().unwrap_or_default(), arguments.next());
    if name == embedding::ONE_TEXT {
        return embedding::one_text();
    }
    let Some((name, prepare)) = WORKLOADS.iter().find(|(known, _)| name == *known) else {
        let names: Vec<_> = WORKLOADS.iter().map(|(name, _)| *name).collect();
        let usage = format!(
            "usage: tallow-bench [--device D] WORKLOAD [FILE], where WORKLOAD is one of {}",
            names.join(", ")
        );
        return Err(Error::new(ErrorKind::InvalidInput, usage));
    };
    let file = file.as_deref().map(Path::new);
    let world = Group::world()?;
    let milliseconds = median_time(prepare(file)?, &world)?.as_secs_f64() * 1e3;
    if world.rank() > 0 {
        return Ok(());
    }
    let label =
        file.and_then(Path::file_name).map_or(name.to_string(), |file| format!("{name} {}", file.display()));
    println!(
        r#"{{"workload": {}, "peer": "tallow", "ms": {milliseconds:.5}}}"#,
        serde_json::Value::from(label)
    );
    Ok(())
}

fn main() -> ExitCode {
    bench().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
