//! The public interface of `tallow-io`.

mod formats;
mod graphs;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod mock_hub;
mod numpy;
mod saving;
mod sources;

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
