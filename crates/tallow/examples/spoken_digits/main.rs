//! Teaches a small conformer to recognise strings of spoken digits, and saves it for `tallow transcribe`.
//!
//! `cargo run --release -p tallow --example spoken_digits -- --output digits`

mod speech;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tallow::models::{ConformerConfig, ConformerCtc};
use tallow::nn::optim::Clipped;
use tallow::prelude::*;
use tallow::{Error, ErrorKind};

use speech::{BANDS, Clips, DIGITS, HELD_OUT_VOICES, TRAINING_VOICES};

/// Trains a conformer with CTC on speech from espeak-ng, and prints its word error on other voices.
#[derive(Parser)]
struct Arguments {
    /// A new or empty folder for the model
    #[arg(long, default_value = "spoken-digits")]
    output: PathBuf,
    /// How many batches to train on
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u64).range(1..), conflicts_with = "short")]
    steps: u64,
    /// Train for a few steps on a few clips
    #[arg(long)]
    short: bool,
}

fn network() -> Result<ConformerCtc> {
    let mut config = ConformerConfig::fast_conformer();
    (config.bands, config.subsampling_channels) = (BANDS, 32);
    (config.width, config.inner_width, config.layers, config.heads) = (64, 128, 2, 4);
    (config.dropout, config.inner_dropout) = (0.1, 0.0);
    ConformerCtc::new(&config, DIGITS.len(), &Weights::random(0))
}

/// SpecAugment: zeroes two runs of frames and two of bands in each clip, so that no one cue is relied on.
fn spec_augment(features: &Tensor, context: &mut Context) -> Tensor {
    let [batch, time, bands] = features.dims();
    let mut runs = |size: Dim, widest: usize| {
        let mut draw = || context.next_key().uniform((batch, 2, 1), DType::F32);
        let (places, width) = (Tensor::arange(size), draw() * widest);
        let start = draw() * (-&width + size);
        (places.ge(&start) & places.lt(start + width)).any(1)
    };
    (runs(time, 10).unsqueeze(2) | runs(bands, 8).unsqueeze(1)).select(0, features)
}

fn loss(model: &ConformerCtc, clips: &Clips, context: &mut Context) -> Tensor {
    let (logits, mask) = model.forward_masked(&spec_augment(&clips.features, context), &clips.mask, context);
    let log_probs = logits.log_softmax(-1).transpose(0, 1);
    log_probs.ctc_loss(&clips.digits, &mask.sum(1), &clips.counts, model.blank()).mean(..)
}

/// How many words must be changed, added or removed to set the transcripts right, and how many were said.
fn word_errors(model: &ConformerCtc, clips: &Clips) -> Result<(usize, usize)> {
    let (logits, mask) = model.forward_masked(&clips.features, &clips.mask, &mut Context::inference());
    let (frames, counts) = (mask.sum(1).to_vec::<i64>()?, clips.counts.to_vec::<u32>()?);
    let (mut errors, mut words) = (0, 0);
    for (row, (frames, count)) in frames.into_iter().zip(counts).enumerate() {
        let heard = model.decode(&logits.get(0, row).narrow(0, 0, frames))?;
        let said = clips.digits.get(0, row).narrow(0, 0, count).to_vec::<u32>()?;
        errors += strsim::generic_levenshtein(&Vec::from_iter(heard.iter().map(|token| token.id)), &said);
        words += said.len();
    }
    Ok((errors, words))
}

fn run(Arguments { output, steps, short }: Arguments) -> Result<()> {
    // Saving would refuse it too, but only after the training.
    if output.read_dir().map_or(output.exists(), |mut entries| entries.next().is_some()) {
        let cause = format!("{} is in use; name another folder with --output", output.display());
        return Err(Error::new(ErrorKind::InvalidInput, cause));
    }
    let (for_training, for_testing, steps) = if short { (32, 8, 10) } else { (1600, 240, steps) };
    eprintln!("making {} clips with espeak-ng", for_training + for_testing);
    let training = Clips::speak(for_training, TRAINING_VOICES, &Key::new(1))?;
    let held_out = Clips::speak(for_testing, HELD_OUT_VOICES, &Key::new(2))?;

    let data = DataLoader::new(TensorDataset::new(training)?, 16)?.shuffle(0).drop_last();
    let (model, warm_up) = (network()?, steps / 10 + 1);
    let rate = Schedule::linear(0.0, 3e-3, warm_up).then(warm_up, Schedule::cosine_decay(3e-3, 0.0, steps));
    let optimizer = Clipped::new(AdamW::new(rate, &model), 5.0);
    let model =
        Trainer::new(&data).steps(steps).fit(TrainState::new(model, optimizer, Key::new(0)), loss)?.model;

    model.save(&output, &DIGITS.map(|digit| format!("▁{digit}")))?;
    println!("saved {0}; run it with `tallow transcribe --model {0} AUDIO`", output.display());
    let (errors, words) = word_errors(&model, &held_out)?;
    let share = 100.0 * errors as f64 / words as f64;
    println!("word error on held-out voices: {share:.2}% ({errors} of {words} words)");
    Ok(())
}

fn main() -> ExitCode {
    run(Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
