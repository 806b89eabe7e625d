//! The public interface of `tallow-io`.

#[cfg(feature = "audio")]
mod audio;
mod formats;
mod gguf;
mod graphs;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "image")]
mod images;
#[cfg(feature = "hub")]
mod mock_hub;
mod mutation;
mod numpy;
mod pytorch;
mod saving;
mod sources;
mod weight_files;

use std::fmt::Debug;

use tallow_core::{ErrorKind, Result};

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.message().contains(word)), "{words:?} not all in: {error}");
}

fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_bytes(bytes: impl Into<Vec<u8>>) -> Result<tallow_io::WeightFile> {
    tallow_io::WeightFile::read(&tallow_io::FileBytes::new("some.file", bytes.into()))
}

/// A tensor's shape and its values.
fn content(weight: &tallow_core::Weight) -> (Vec<usize>, Vec<f32>) {
    (weight.shape().unwrap(), weight.to_tensor().to_vec().unwrap())
}

/// Checks the matrix of 0 to 5 that the fixtures hold in each dtype, under NumPy's name for it.
#[track_caller]
fn assert_is_the_matrix(name: &str, weight: &tallow_core::Weight) {
    let dtype = name.replace("float", "f").replace("uint", "u").replace("int", "i").replace("complex", "c");
    let most = if name == "bool" { 1.0 } else { 5.0 };
    assert_eq!(weight.to_tensor().dtype().name(), dtype);
    assert_eq!(
        content(weight),
        (vec![2, 3], (0..6).map(|value| (value as f32).min(most)).collect()),
        "{name}"
    );
}

/// `bytes` with `new` in the place of the first `old`.
fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
    [&bytes[..start], new, &bytes[start + old.len()..]].concat()
}
