//! Workloads on all-MiniLM-L6-v2.

use std::path::Path;
use std::process::Command;

use tallow::models::{Encoder, Tokens};
use tallow::{Embedder, Error, ErrorKind, Result};

use crate::{Run, device, on_device};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Where Debian's `fortunes` package puts the corpus.
const CORPUS: &str = "/usr/share/games/fortunes/literature";

/// The argument with which `cold_start` runs this program again.
pub const ONE_TEXT: &str = "--embed-one-text";

/// Token ids to last hidden states.
pub fn forward(sequences: usize, length: usize) -> Result<Run> {
    let (encoder, batch) =
        (Encoder::load(on_device(MODEL))?, vec![Tokens::from(vec![2000; length]); sequences]);
    Ok(Box::new(move || encoder.hidden_states(&batch).map(drop)))
}

/// The entries of a fortune file to vectors.
pub fn corpus(file: Option<&Path>) -> Result<Run> {
    let file = file.unwrap_or(CORPUS.as_ref());
    let text = std::fs::read_to_string(file).map_err(|cause| Error::io(file, cause))?;
    let entries = text.split("\n%\n").map(|entry| entry.split_whitespace().collect::<Vec<_>>().join(" "));
    let (embedder, entries) =
        (Embedder::load(on_device(MODEL))?, entries.filter(|entry| !entry.is_empty()).collect::<Vec<_>>());
    Ok(Box::new(move || embedder.embed(&entries).map(drop)))
}

/// A new process loads the cached model and embeds one text.
pub fn cold_start() -> Result<Run> {
    let program = std::env::current_exe()?;
    Ok(Box::new(move || {
        match Command::new(&program).args([ONE_TEXT, "--device", &device().to_string()]).status()? {
            status if status.success() => Ok(()),
            status => Err(Error::new(ErrorKind::Io, format!("the new process ended with {status}"))),
        }
    }))
}

pub fn one_text() -> Result<()> {
    Embedder::load(on_device(MODEL))?.embed(&["a cat"]).map(drop)
}
