//! Optimizers, data and the training loop. `scripts/fixtures/training.py` writes the expected values.

mod checkpoints;
mod data;
#[cfg(feature = "mpi")]
mod data_parallel;
mod networks;
mod optimizers;
mod processes;
mod toy;
mod trainer;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use tallow_core::{Result, Tensor, Tree};

type Named = BTreeMap<String, Tensor>;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/nn/training/fixtures").join(name)
}

/// The tensors of a fixture whose names start with `group` and a dot, by the rest of their names.
fn expected(file: &str, group: &str) -> Named {
    let all = tallow_io::load_safetensors(fixture(file)).unwrap();
    let within =
        |(name, tensor): (String, _)| Some((name.strip_prefix(group)?.strip_prefix('.')?.into(), tensor));
    all.into_iter().filter_map(within).collect()
}

#[track_caller]
fn assert_close(what: &str, found: &impl Tree, expected: &impl Tree, tolerance: f64) {
    let (found, expected) = (found.named_tensors(), expected.named_tensors());
    assert!(!found.is_empty() && found.len() == expected.len(), "{what}: the trees differ");
    for ((name, found), (_, expected)) in found.into_iter().zip(expected) {
        assert_eq!(found.shape().unwrap(), expected.shape().unwrap(), "{what} {name}");
        let (found, expected) = (found.to_vec::<f64>().unwrap(), expected.to_vec::<f64>().unwrap());
        let is_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance);
        assert!(is_close, "{what} {name}: {found:?} isn't {expected:?}");
    }
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(words.iter().all(|word| error.message().contains(word)), "{words:?} not all in: {error}");
}
