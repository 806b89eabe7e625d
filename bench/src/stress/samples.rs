//! The models that are stressed, and inputs of any size for them.

use tallow::io::load_audio;
use tallow::models::{Decoder, DecoderOptions};
use tallow::{QType, Result};

pub const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const TRANSCRIBER: &str = "openai/whisper-tiny";
pub const LANGUAGE_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const RATE: u32 = 16_000;

/// From Debian's `pocketsphinx-testdata`.
const CLIP: &str = "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0870.wav";

pub fn in_8_bits() -> DecoderOptions {
    DecoderOptions::new().quantized(QType::Q8_0)
}

pub fn decoder() -> Result<Decoder> {
    Decoder::load_with(LANGUAGE_MODEL, &in_8_bits())
}

/// Lines of 3 to 15 words.
pub fn lines(count: usize) -> Vec<String> {
    const WORDS: [&str; 11] =
        ["the", "bees", "make", "honey", "while", "a", "river", "runs", "past", "old", "mills"];
    let line =
        |line: usize| (0..3 + line % 13).map(|word| WORDS[(line / 7 + word * word) % 11]).collect::<Vec<_>>();
    (0..count).map(|index| line(index).join(" ")).collect()
}

/// One sentence, said again and again.
pub fn speech(seconds: usize) -> Result<Vec<f32>> {
    Ok(load_audio(CLIP, RATE)?.into_iter().cycle().take(seconds * RATE as usize).collect())
}
