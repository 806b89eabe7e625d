//! How time and memory grow with a job. Each size runs in a process of its own, which has its own peak.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use tallow::io::{self, AudioReader};
use tallow::models::{DecoderRunner, TranscriptionOptions};
use tallow::prelude::*;
use tallow::{Embedder, QType, Transcriber};

use crate::{failure, memory, samples};

/// Prepares a job of some size, and returns the part that is timed.
type Job = fn(usize) -> Result<Box<dyn FnOnce() -> Result<()>>>;

/// Each with its usual size.
const JOBS: &[(&str, usize, Job)] = &[
    ("corpus-lines", 500, |lines| {
        let (embedder, lines) = (Embedder::load(samples::EMBEDDER)?, samples::lines(lines));
        Ok(Box::new(move || embedder.embed(&lines).map(drop)))
    }),
    ("audio-seconds", 60, |seconds| {
        let model = Transcriber::load_quantized(samples::TRANSCRIBER, QType::Q8_0)?;
        let speech = samples::speech(seconds)?;
        let options = TranscriptionOptions::new().language("en").fallback(false);
        Ok(Box::new(move || {
            model.transcribe_with(AudioReader::from_samples(&speech, samples::RATE)?, &options).map(drop)
        }))
    }),
    ("context-tokens", 800, |tokens| {
        let runner = DecoderRunner::new(samples::decoder()?);
        let empty = vec![runner.new_cache(DType::F16)];
        let feed = move |caches, chunk: &[u32]| runner.feed(caches, &[chunk]).map(|(caches, _)| caches);
        // The first call quantizes and packs the weights.
        drop(feed(empty.clone(), &[100; 2])?);
        Ok(Box::new(move || vec![100; tokens].chunks(512).try_fold(empty, feed).map(drop)))
    }),
    ("gradient-nodes", 30_000, |nodes| Ok(Box::new(move || grad(|x| chain(x, nodes), &matrix()).eval()))),
    ("compiled-nodes", 30_000, |nodes| {
        Ok(Box::new(move || compile(|x: Tensor| chain(&x, nodes)).call(matrix()).map(drop)))
    }),
    ("safetensors-tensors", 10_000, |count| Ok(Box::new(move || round_trip(count, "safetensors")))),
    ("gguf-tensors", 10_000, |count| Ok(Box::new(move || round_trip(count, "gguf")))),
    ("npz-tensors", 10_000, |count| Ok(Box::new(move || round_trip(count, "npz")))),
];

fn matrix() -> Tensor {
    Key::new(0).normal([8, 8], DType::F32)
}

fn chain(x: &Tensor, nodes: usize) -> Tensor {
    (0..nodes / 5).fold(x.clone(), |y, _| (y.matmul(x).t() * &y + x).tanh()).sum(..)
}

/// Saves this many tensors in one file, and reads each of them back.
fn round_trip(count: usize, extension: &str) -> Result<()> {
    let path = std::env::temp_dir().join(format!("tallow-growth-{}.{extension}", std::process::id()));
    let named = |index: usize| (format!("layer.{index}.weight"), Tensor::new([index as f32; 32]));
    io::save(&path, &(0..count).map(named).collect::<BTreeMap<_, _>>())?;
    let read = io::load(&path).and_then(|file| file.tensors.values().try_for_each(eval));
    std::fs::remove_file(path)?;
    read
}

/// Prints a job's seconds, and the process's peak megabytes.
pub fn measure(name: &str, size: usize) -> Result<()> {
    let (.., prepare) = JOBS.iter().find(|job| job.0 == name).ok_or_else(|| unknown(name))?;
    let (job, start) = (prepare(size)?, Instant::now());
    job()?;
    println!("{} {}", start.elapsed().as_secs_f64(), memory("VmHWM")?);
    Ok(())
}

/// Prints the table of one job or of all.
pub fn compare(only: Option<&str>) -> Result<()> {
    if let Some(name) = only.filter(|&name| JOBS.iter().all(|job| job.0 != name)) {
        return Err(unknown(name));
    }
    println!(
        "| Job | Size | Seconds | At ten times the size | Peak MB | At ten times the size |\n|-|-:|-:|-:|-:|-:|"
    );
    for &(name, size, _) in JOBS.iter().filter(|job| only.is_none_or(|name| name == job.0)) {
        let ([time, peak], [long_time, high_peak]) = (in_child(name, size)?, in_child(name, 10 * size)?);
        let (slower, larger) = (long_time / time, high_peak / peak);
        println!("| `{name}` | {size} | {time:.2} | {slower:.1}× | {peak:.0} | {larger:.1}× |");
    }
    Ok(())
}

fn in_child(name: &str, size: usize) -> Result<[f64; 2]> {
    let output = Command::new(std::env::current_exe()?).args(["growth", name, &size.to_string()]).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let figures: Vec<f64> = printed.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    figures.try_into().map_err(|_| failure(format!("{name}: {}", String::from_utf8_lossy(&output.stderr))))
}

fn unknown(name: &str) -> tallow::Error {
    let names: Vec<_> = JOBS.iter().map(|job| job.0).collect();
    failure(format!("there is no job {name:?}: choose from {}", names.join(", ")))
}
