//! Workloads on speech.

use std::fs;
use std::path::Path;

use tallow::io::{AudioReader, load_audio};
use tallow::models::TranscriptionOptions;
use tallow::{Error, ErrorKind, QType, Result, Transcriber};

use crate::{Run, on_device};

/// Where Debian's `pocketsphinx-testdata` package puts its LibriVox clips.
const CLIPS: &str = "/usr/share/pocketsphinx/test/data/librivox";
const MODEL: &str = "openai/whisper-tiny";
const RATE: u32 = 16_000;

/// The samples of a folder's clips, joined, to greedy tokens. The weights have 8 bits, and must give `f32`'s words.
pub fn whisper(folder: Option<&Path>) -> Result<Run> {
    let folder = folder.unwrap_or(CLIPS.as_ref());
    let entries = fs::read_dir(folder).map_err(|cause| Error::io(folder, cause))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "wav"));
    paths.sort();
    let samples = paths.iter().map(|path| load_audio(path, RATE)).collect::<Result<Vec<_>>>()?.concat();

    let options = TranscriptionOptions::new().language("en").timestamps(false).fallback(false);
    let text = move |model: &Transcriber| -> Result<String> {
        Ok(model.transcribe_with(AudioReader::from_samples(&samples, RATE)?, &options)?.text)
    };
    let quantized = Transcriber::load_quantized(on_device(MODEL), QType::Q8_0)?;
    let (expected, found) = (text(&Transcriber::load(on_device(MODEL))?)?, text(&quantized)?);
    if words(&found) != words(&expected) {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            format!("8-bit weights give {found:?}, not {expected:?}"),
        ));
    }
    Ok(Box::new(move || text(&quantized).map(drop)))
}

fn words(text: &str) -> Vec<String> {
    text.split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
