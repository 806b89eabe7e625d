//! Trains a LoRA adapter for a quantized language model on chats, and saves it as a folder that
//! `tallow generate --adapter FOLDER` and PEFT load.
//!
//! Only the assistant's answers count in the loss, so the model learns to answer and not to ask.

mod chats;

use std::path::PathBuf;
use std::process::ExitCode;

use chats::{Example, IGNORED};
use clap::Parser;
use tallow::models::{Decoder, DecoderOptions, GenerationOptions, Message, Tokenizer, save_lora};
use tallow::nn::Lora;
use tallow::nn::optim::clip_grad_norm;
use tallow::prelude::*;
use tallow::{Error, ErrorKind, LanguageModel, QType};

const BATCH: usize = 4;
const LEARNING_RATE: f64 = 1e-3;
/// A longer chat is cut, since the logits of a batch take 200 kB for each token.
const MAX_TOKENS: usize = 512;

/// Trains a LoRA adapter for a quantized language model on chats.
#[derive(Parser)]
struct Options {
    /// A file with a chat on each line, as {"messages": [{"role": "user", "content": "..."}, ...]}
    /// [default: a built-in set]
    chats: Option<PathBuf>,
    /// A new or empty folder for the adapter
    #[arg(long, default_value = "chat-adapter")]
    output: PathBuf,
    /// The model to adapt: a hub id, a folder or a GGUF file
    #[arg(long, default_value = LanguageModel::DEFAULT_MODEL)]
    model: String,
    /// What the model's matrices are quantized to
    #[arg(long, default_value = "q8_0", value_parser = |name: &str| QType::from_name(name).ok_or("no such type"))]
    qtype: QType,
    /// The linear layers to adapt
    #[arg(long, value_delimiter = ',', default_value = "q_proj,v_proj,down_proj")]
    targets: Vec<String>,
    /// How often to go through the chats
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// Two steps on the first 4 chats
    #[arg(long)]
    short: bool,
}

fn main() -> ExitCode {
    let outcome = run(&Options::parse());
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(options: &Options) -> Result<()> {
    let output = &options.output;
    // Saving would refuse it too, but only after the training.
    if output.read_dir().map_or(output.exists(), |mut entries| entries.next().is_some()) {
        return Err(invalid("this is in use; name another folder with --output").context(output.display()));
    }
    let tokenizer = Tokenizer::load(&options.model)?;
    let mut examples = chats::read(options.chats.as_deref(), &tokenizer, MAX_TOKENS)?;
    examples.truncate(if options.short { BATCH } else { usize::MAX });
    let answered: usize = examples.iter().map(Example::answer_tokens).sum();
    println!("{} chats, with {answered} tokens of answers", examples.len());

    let lora = Lora::new(8, &options.targets).with_alpha(16.0);
    let base = DecoderOptions::new().quantized(options.qtype);
    let decoder = Decoder::load_with(&options.model, &base.lora(lora.clone()))?;
    let decoder = train(decoder, &examples, if options.short { 2 } else { options.epochs })?;
    save_lora(output, &lora.updated_from(&decoder))?;
    println!("saved {}", output.display());

    let (question, greedy) =
        ("Is it cold in winter?", GenerationOptions::new().temperature(0.0).max_tokens(40));
    let answer = LanguageModel::new(decoder, tokenizer).chat(&[Message::user(question)], &greedy)?;
    println!("{question} {:?}", answer.text);
    Ok(())
}

fn train(mut decoder: Decoder, examples: &[Example], epochs: u32) -> Result<Decoder> {
    let batches = examples.len().div_ceil(BATCH);
    let rate = Schedule::linear(LEARNING_RATE, 0.0, batches as u64 * u64::from(epochs));
    let mut adam = AdamW::new(rate, &decoder);
    for epoch in 1..=epochs {
        let order = Key::new(0).fold_in(epoch).permutation(examples.len()).to_vec::<i64>()?;
        let mut total = 0.0;
        for places in order.chunks(BATCH) {
            let (ids, labels) =
                padded(&places.iter().map(|&place| &examples[place as usize]).collect::<Vec<_>>());
            let (loss, gradients) =
                value_and_grad(|decoder| cross_entropy(&decoder.forward(&ids), &labels), &decoder);
            (decoder, adam) = adam.update(decoder, &clip_grad_norm(&gradients, 1.0).0);
            total += loss.item::<f32>()?;
            eval(&decoder)?;
        }
        println!("epoch {epoch}: loss {:.4}", total / batches as f32);
    }
    Ok(decoder)
}

/// The ids and, for each, the label of the token after it, both `[batch, time]`.
fn padded(batch: &[&Example]) -> (Tensor, Tensor) {
    let time = batch.iter().map(|example| example.ids.len() - 1).max().unwrap_or(0);
    let (mut ids, mut labels) = (Vec::new(), Vec::new());
    for (row, example) in (1..).zip(batch) {
        ids.extend(&example.ids[..example.ids.len() - 1]);
        labels.extend(&example.labels[1..]);
        ids.resize(row * time, 0u32);
        labels.resize(row * time, IGNORED);
    }
    (Tensor::from_vec(ids, [batch.len(), time]), Tensor::from_vec(labels, [batch.len(), time]))
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}
