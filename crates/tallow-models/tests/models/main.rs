//! The public interface of `tallow-models`. `scripts/fixtures/text_models.py` makes the expected values.

#[cfg(feature = "mpi")]
extern crate tallow_core as tallow;

mod bad_models;
mod conformer;
mod decoder;
mod embedding;
mod generation;
#[cfg(feature = "mpi")]
#[allow(dead_code, reason = "the tests of tallow-core use the rest")]
#[path = "../../../tallow-core/tests/core/support/ranks.rs"]
mod ranks;
mod reference;
#[cfg(feature = "audio")]
mod speech;
mod tokenizing;
mod training;
mod vision;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tallow_core::Result;
use tallow_io::{FileBytes, ModelSource};
use tallow_models::Embedder;

static MINILM: LazyLock<Embedder> = LazyLock::new(|| Embedder::load(Embedder::DEFAULT_MODEL).unwrap());

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn seeded(name: &str) -> PathBuf {
    fixture("seeded").join(name)
}

/// A seeded model in memory, with the file `name` rewritten, or left out if `edit` gives `None`.
fn edited(model: &str, name: &str, edit: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) -> ModelSource {
    let root = seeded(model);
    let (mut paths, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path != root.join(name) {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
            files.push(FileBytes::new(name, fs::read(path).unwrap()));
        }
    }
    files
        .extend(edit(fs::read(root.join(name)).unwrap_or_default()).map(|bytes| FileBytes::new(name, bytes)));
    ModelSource::memory(files)
}

/// A seeded model in memory, with `from` replaced in the text file `name`.
fn replaced(model: &str, name: &str, from: &str, to: &str) -> ModelSource {
    edited(model, name, |bytes| {
        let text = String::from_utf8(bytes).unwrap();
        assert!(text.contains(from), "{name} has no {from}");
        Some(text.replace(from, to).into())
    })
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "value {index} is {actual}, not {expected}");
    }
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.message().contains(words), "{words:?} isn't in: {error}");
}
