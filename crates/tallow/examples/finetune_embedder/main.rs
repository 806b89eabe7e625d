//! Fine-tunes a sentence embedder on pairs of texts that belong together, and saves it as a folder that
//! `tallow embed --model FOLDER` and sentence-transformers load.
//!
//! Each first text learns to pick its own second text out of the batch.
//!
//! `cargo run --release -p tallow --example finetune_embedder -- pairs.tsv --output tuned`

mod pairs;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use pairs::Pair;
use tallow::models::{Prompt, SentenceEncoder};
use tallow::nn::optim::clip_grad_norm;
use tallow::prelude::*;
use tallow::{Embedder, Error, ErrorKind};

const BATCH: usize = 16;
const LEARNING_RATE: f64 = 5e-5;
/// Cosines lie between -1 and 1, which is too narrow for a softmax to be sure of anything.
const SHARPNESS: f64 = 20.0;

/// Fine-tunes a sentence embedder on pairs of texts that belong together.
#[derive(Parser)]
struct Arguments {
    /// A text file with two texts on each line, and a tab between them; by default, a built-in set
    pairs: Option<PathBuf>,
    /// A new or empty folder for the model
    #[arg(long, default_value = "finetuned-embedder")]
    output: PathBuf,
    /// The model to start from: a hub id or a folder
    #[arg(long, default_value = Embedder::DEFAULT_MODEL)]
    model: String,
    /// How often to go through the pairs
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// One epoch over the first 16 pairs
    #[arg(long)]
    short: bool,
}

fn main() -> ExitCode {
    run(&Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &Arguments) -> Result<()> {
    // Saving would refuse it too, but only after the training.
    if arguments.output.read_dir().map_or(arguments.output.exists(), |mut entries| entries.next().is_some()) {
        return Err(invalid(format!(
            "{} is in use; name another folder with --output",
            arguments.output.display()
        )));
    }
    let mut pairs = arguments.pairs.as_deref().map_or_else(pairs::built_in, pairs::read)?;
    pairs.truncate(if arguments.short { BATCH } else { usize::MAX });
    println!("{} pairs; the first is {:?}", pairs.len(), pairs[0]);

    let embedder = Embedder::load(&arguments.model)?;
    let tuned = train(&embedder, &pairs, if arguments.short { 1 } else { arguments.epochs })?;
    let [before, after] = [embedder.model(), &tuned].map(|model| mean_loss(&embedder, model, &pairs));
    println!("loss on the pairs: {:.4} before, {:.4} after", before?, after?);
    embedder.with_model(tuned).save(&arguments.output)?;
    println!("saved {}", arguments.output.display());
    Ok(())
}

fn train(embedder: &Embedder, pairs: &[Pair], epochs: u32) -> Result<SentenceEncoder> {
    let batches = pairs.len().div_ceil(BATCH);
    let mut model = embedder.model().clone();
    let mut adam =
        AdamW::new(Schedule::linear(LEARNING_RATE, 0.0, batches as u64 * u64::from(epochs)), &model);
    for epoch in 1..=epochs {
        let order = Key::new(0).fold_in(epoch).permutation(pairs.len()).to_vec::<i64>()?;
        let mut total = 0.0;
        for places in order.chunks(BATCH) {
            let batch: Vec<_> = places.iter().map(|&place| pairs[place as usize].clone()).collect();
            let (loss, gradients) = value_and_grad(|model| loss(embedder, model, &batch), &model);
            total += loss?.item::<f32>()?;
            (model, adam) = adam.update(model, &clip_grad_norm(&gradients, 1.0).0);
        }
        println!("epoch {epoch}: loss {:.4}", total / batches as f32);
    }
    Ok(model)
}

fn loss(embedder: &Embedder, model: &SentenceEncoder, pairs: &[Pair]) -> Result<Tensor> {
    let embed = |side: usize, prompt| -> Result<Tensor> {
        let texts: Vec<_> = pairs.iter().map(|pair| &pair[side]).collect();
        Ok(model.forward(&embedder.batch(&texts, &prompt)?).normalize(-1))
    };
    let cosines = embed(0, Prompt::Query)?.matmul(&embed(1, Prompt::Document)?.t());
    Ok(cross_entropy(&(cosines * SHARPNESS), &Tensor::arange(pairs.len())))
}

fn mean_loss(embedder: &Embedder, model: &SentenceEncoder, pairs: &[Pair]) -> Result<f32> {
    let sums = pairs
        .chunks(BATCH)
        .map(|batch| Ok(loss(embedder, model, batch)?.item::<f32>()? * batch.len() as f32));
    Ok(sums.sum::<Result<f32>>()? / pairs.len() as f32)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}
