//! Strings of digits, spoken by espeak-ng.

use std::io;
use std::process::Command;

use tallow::io::AudioReader;
use tallow::nn::LogMel;
use tallow::prelude::*;
use tallow::{Error, ErrorKind};

pub const DIGITS: [&str; 10] =
    ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
pub const BANDS: usize = 40;

/// espeak-ng's names for variants of a voice.
pub const TRAINING_VOICES: &str = "m1 m2 m3 m4 m5 m6 f1 f2 f3 f4 klatt klatt2 klatt3 croak whisper adam Alex \
    Alicia Andrea anika aunty belinda benjamin boris david Denis ed Gene grandma grandpa iven john max paul rob zac";
pub const HELD_OUT_VOICES: &str = "m7 f5 klatt4 Andy Annie linda Michael steph";

const ACCENTS: [&str; 4] = ["en-us", "en", "en-gb-x-rp", "en-gb-scotland"];
const MOST_DIGITS: usize = 5;

const HOW_TO_GET_ESPEAK: &str = "espeak-ng isn't installed. Get it with `apt install espeak-ng` on Debian or \
    Ubuntu, `brew install espeak-ng` on macOS, or from https://github.com/espeak-ng/espeak-ng.";

/// Clips and their transcripts, both padded at their ends.
#[derive(Tree, Clone)]
pub struct Clips {
    /// `[clips, frames, BANDS]`.
    pub features: Tensor,
    /// `[clips, frames]`, false for padding.
    pub mask: Tensor,
    /// `[clips, MOST_DIGITS]`.
    pub digits: Tensor,
    /// `[clips]`: how many of its digits each clip says.
    pub counts: Tensor,
}

impl Clips {
    /// Lets the `voices` take turns at saying random digits.
    pub fn speak(count: usize, voices: &str, key: &Key) -> Result<Clips> {
        let [for_digits, for_counts, for_delivery] = key.split();
        let digits = for_digits.randint(0, DIGITS.len(), [count, MOST_DIGITS]).cast(DType::U32);
        let counts = for_counts.randint(1, MOST_DIGITS + 1, [count]).cast(DType::U32);
        let (log_mel, mut clips) = (LogMel::nemo(BANDS), Vec::new());
        for (row, voice) in (0..count).zip(voices.split_whitespace().cycle()) {
            let said = digits.get(0, row).narrow(0, 0, counts.get(0, row).item::<u32>()?).to_vec::<u32>()?;
            let text = Vec::from_iter(said.into_iter().map(|digit| DIGITS[digit as usize])).join(" ");
            let features = log_mel.forward(&say(&text, voice, &for_delivery.fold_in(row))?.unsqueeze(0));
            features.eval()?;
            clips.push(features.squeeze(0));
        }
        let lengths = clips.iter().map(|clip| clip.dim(0).get()).collect::<Result<Vec<_>>>()?;
        let longest = lengths.iter().copied().max().unwrap_or_default();
        let padded = |(clip, length): (&Tensor, &i64)| clip.pad(&[(0, longest - length), (0, 0)], 0);
        let features = Tensor::stack(&Vec::from_iter(clips.iter().zip(&lengths).map(padded)), 0);
        Ok(Clips {
            features,
            mask: Tensor::arange(longest).lt(Tensor::from_vec(lengths, [count, 1])),
            digits,
            counts,
        })
    }
}

/// The samples of `text`, with a random accent, speed, pitch and pause before it. Half of the time there is hiss.
fn say(text: &str, voice: &str, key: &Key) -> Result<Tensor> {
    let pick = |which: usize, low: usize, high: usize| {
        key.fold_in(which).randint(low, high, ()).item::<i64>().map(|number| number as usize)
    };
    let voice = format!("{}+{voice}", ACCENTS[pick(0, 0, ACCENTS.len())?]);
    let (speed, pitch) = (pick(1, 140, 220)?.to_string(), pick(2, 25, 75)?.to_string());
    let wav = espeak(&["--stdout", "-v", &voice, "-s", &speed, "-p", &pitch, text])?;
    let mut audio = AudioReader::from_bytes("espeak-ng's output", wav)?.with_rate(LogMel::SAMPLE_RATE)?;
    let samples = Tensor::new(&audio.read(usize::MAX)?[..]).pad(&[(pick(3, 0, 3200)?, 0)], 0);
    let hiss = if pick(4, 0, 2)? == 0 { 0.0 } else { 10f64.powf(pick(5, 40, 80)? as f64 / -20.0) };
    Ok(key.fold_in(6).normal([samples.dim(0)], DType::F32) * hiss + samples)
}

fn espeak(arguments: &[&str]) -> Result<Vec<u8>> {
    match Command::new("espeak-ng").args(arguments).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => {
            let cause = format!("espeak-ng failed: {}", String::from_utf8_lossy(&output.stderr).trim());
            Err(Error::new(ErrorKind::Io, cause))
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(Error::new(ErrorKind::NotFound, HOW_TO_GET_ESPEAK))
        }
        Err(cause) => Err(Error::io("espeak-ng", cause)),
    }
}
