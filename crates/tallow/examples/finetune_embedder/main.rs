//! Fine-tunes a sentence embedder on pairs of texts that belong together, and saves it as a folder that
//! `tallow embed --model FOLDER` and sentence-transformers load.
//!
//! Each first text learns to pick its own second text out of the batch.

mod pairs;

use std::path::PathBuf;
use std::process::ExitCode;

use pairs::Pair;
use tallow::models::{Prompt, SentenceEncoder};
use tallow::nn::loss::cross_entropy;
use tallow::nn::optim::{AdamW, Schedule, clip_grad_norm};
use tallow::prelude::*;
use tallow::{Embedder, Error, ErrorKind, Key};

const USAGE: &str = "\
usage: finetune_embedder [PAIRS] [--output FOLDER] [--model ID_OR_FOLDER] [--epochs N] [--short]

  PAIRS     a text file with two texts on each line, and a tab between them; without it, a built-in set
  --output  a new or empty folder for the model (default: finetuned-embedder)
  --model   the model to start from (default: sentence-transformers/all-MiniLM-L6-v2)
  --epochs  how often to go through the pairs (default: 4)
  --short   one epoch over the first 16 pairs";

const BATCH: usize = 16;
const LEARNING_RATE: f64 = 5e-5;
/// Cosines lie between -1 and 1, which is too narrow for a softmax to be sure of anything.
const SHARPNESS: f64 = 20.0;

struct Options {
    pairs: Option<PathBuf>,
    output: PathBuf,
    model: String,
    epochs: u32,
    is_short: bool,
}

fn main() -> ExitCode {
    if std::env::args_os().any(|argument| argument == "--help" || argument == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let outcome = parse_options().and_then(|options| run(&options));
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(options: &Options) -> Result<()> {
    // Saving would refuse it too, but only after the training.
    if options.output.read_dir().map_or(options.output.exists(), |mut entries| entries.next().is_some()) {
        return Err(invalid(format!(
            "{} is in use; name another folder with --output",
            options.output.display()
        )));
    }
    let mut pairs = options.pairs.as_deref().map_or_else(pairs::built_in, pairs::read)?;
    pairs.truncate(if options.is_short { BATCH } else { usize::MAX });
    println!("{} pairs; the first is {:?}", pairs.len(), pairs[0]);

    let embedder = Embedder::load(&options.model)?;
    let tuned = train(&embedder, &pairs, if options.is_short { 1 } else { options.epochs })?;
    let [before, after] = [embedder.model(), &tuned].map(|model| mean_loss(&embedder, model, &pairs));
    println!("loss on the pairs: {:.4} before, {:.4} after", before?, after?);
    embedder.with_model(tuned).save(&options.output)?;
    println!("saved {}", options.output.display());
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

fn parse_options() -> Result<Options> {
    let (output, model) = ("finetuned-embedder".into(), Embedder::DEFAULT_MODEL.into());
    let mut options = Options { pairs: None, output, model, epochs: 4, is_short: false };
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        let name = argument.to_string_lossy();
        let mut value = || arguments.next().ok_or_else(|| invalid(format!("{name} needs a value")));
        match &*name {
            "--output" => options.output = value()?.into(),
            "--model" => options.model = value()?.to_string_lossy().into(),
            "--epochs" => {
                let epochs = value()?.to_string_lossy().parse().ok().filter(|&epochs| epochs > 0);
                options.epochs = epochs.ok_or_else(|| invalid("--epochs needs a whole number above 0"))?;
            }
            "--short" => options.is_short = true,
            _ if options.pairs.is_none() && !name.starts_with('-') => options.pairs = Some(argument.into()),
            _ => return Err(invalid(format!("unexpected argument {name:?}\n\n{USAGE}"))),
        }
    }
    Ok(options)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}
