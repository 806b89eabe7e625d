//! The manual's code, run page by page, and its links.

mod given;
mod links;

#[allow(unused, reason = "an example names results that it doesn't go on to use")]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs a page in an empty folder. A process has one working folder, so pages take turns.
fn run(page: impl FnOnce() -> tallow::Result<()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir().unwrap();
    env::set_current_dir(&folder).unwrap();
    page().unwrap_or_else(|error| panic!("{error}"));
}

/// Checks that a block is part of a source file, apart from its indentation.
#[track_caller]
fn assert_quotes(file: &str, block: &str) {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let source = fs::read_to_string(in_repository(file)).unwrap();
    assert!(words(&source).contains(&words(block)), "{file} doesn't have:{block}");
}
