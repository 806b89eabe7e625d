//! Trains a small GPT on the characters of a text file, and lets it write on.
//!
//! `cargo run --release -p tallow --example char_gpt -- book.txt`

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tallow::io::FileBytes;
use tallow::nn::optim::Clipped;
use tallow::nn::{AttentionMask, Init, TransformerEncoder, TransformerOptions};
use tallow::prelude::*;
use tallow::{Error, ErrorKind};

/// Each epoch shuffles all windows, so a long text gets them further apart.
const MOST_WINDOWS: usize = 1 << 20;

/// Trains a character-level GPT on a text, and prints a sample of its writing.
#[derive(Parser)]
struct Arguments {
    /// A text file, in UTF-8 or UTF-16
    text: PathBuf,
    /// How many batches to train on
    #[arg(long, default_value_t = 2000, conflicts_with = "short")]
    steps: u64,
    /// How the sample starts; by default, as the text does
    #[arg(long)]
    prompt: Option<String>,
    /// A folder for the log, the curves and a checkpoint to resume from
    #[arg(long)]
    out: Option<PathBuf>,
    /// Train a tiny model for a few steps
    #[arg(long)]
    short: bool,
}

#[derive(Tree, Clone)]
struct Gpt {
    tokens: Embedding,
    positions: Tensor,
    blocks: TransformerEncoder,
    head: Linear,
}

impl Gpt {
    fn new(alphabet: usize, window: usize, width: usize, layers: usize, w: &Weights) -> Result<Gpt> {
        let options =
            TransformerOptions::new(width, 4, 4 * width).activation(Activation::Gelu).norm_first(true);
        Ok(Gpt {
            tokens: Embedding::new(alphabet, width, &w.at("tokens"))?,
            positions: w.get_or_init("positions", [window, width], Init::Normal { mean: 0.0, std: 1.0 })?,
            blocks: TransformerEncoder::with_norm(layers, &options.dropout(0.0), &w.at("blocks"))?,
            head: Linear::new(width, alphabet, &w.at("head"))?,
        })
    }

    /// For each place of `[batch, length]` ids, the logits of the next character.
    fn forward(&self, ids: &Tensor, context: &mut Context) -> Tensor {
        let x = self.tokens.forward(ids) + self.positions.narrow(0, 0, ids.dim(1));
        self.head.forward(&self.blocks.encode(&x, &AttentionMask::causal(), context))
    }

    /// Draws `count` more characters, each from the window before it.
    fn write_on(&self, ids: &mut Vec<u32>, count: usize, key: &Key) -> Result<()> {
        const TEMPERATURE: f64 = 0.8;
        let window = self.positions.dim(0).size()?;
        for place in 0..count {
            let seen = Tensor::new(&ids[ids.len().saturating_sub(window)..]).unsqueeze(0);
            let logits = self.forward(&seen, &mut Context::inference()).get(1, -1);
            ids.push(key.fold_in(place).categorical(&(logits / TEMPERATURE), -1).item()?);
        }
        Ok(())
    }
}

/// The text with `\n` as its line ending.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => FileBytes::new(path.display().to_string(), bytes).text()?.to_string(),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn run(arguments: Arguments) -> Result<()> {
    let (window, width, layers, steps, sample) =
        if arguments.short { (16, 32, 1, 30, 60) } else { (128, 128, 4, arguments.steps, 500) };
    let mistake =
        |message: String| Error::new(ErrorKind::InvalidInput, message).context(arguments.text.display());

    let text = read_text(&arguments.text)?;
    let mut alphabet = BTreeSet::new();
    alphabet.extend(text.chars());
    let alphabet = Vec::from_iter(alphabet);
    let encode = |text: &str| -> Result<Vec<u32>> {
        let unknown = |letter| mistake(format!("the prompt has {letter:?}, and the text doesn't"));
        text.chars()
            .map(|letter| Ok(alphabet.binary_search(&letter).map_err(|_| unknown(letter))? as u32))
            .collect()
    };
    let ids = encode(&text)?;
    if ids.len() <= window {
        return Err(mistake(format!("training needs over {window} characters, and there are {}", ids.len())));
    }
    let mut written = match arguments.prompt.as_deref() {
        None | Some("") => ids[..8].to_vec(),
        Some(prompt) => encode(prompt)?,
    };

    // The windows overlap in one buffer. Each has a character more than the model sees, to be predicted.
    let windows = Tensor::new(&ids[..]).unfold(0, window + 1, ids.len().div_ceil(MOST_WINDOWS));
    let data = DataLoader::new(TensorDataset::new(windows)?, 16)?.shuffle(0).drop_last();
    let loss = |model: &Gpt, windows: &Tensor, context: &mut Context| {
        cross_entropy(&model.forward(&windows.narrow(1, 0, window), context), &windows.narrow(1, 1, window))
    };

    let model = Gpt::new(alphabet.len(), window, width, layers, &Weights::random(0))?;
    let warm_up = steps / 20 + 1;
    let rate =
        Schedule::linear(0.0, 3e-3, warm_up).then(warm_up, Schedule::cosine_decay(3e-3, 1e-4, steps.max(1)));
    let optimizer = Clipped::new(AdamW::new(rate, &model), 1.0);
    let mut trainer = Trainer::new(&data).steps(steps);
    if let Some(folder) = &arguments.out {
        trainer = trainer.folder(folder).checkpoint_every(100);
    }
    let state = trainer.fit(TrainState::new(model, optimizer, Key::new(0)), loss)?;

    state.model.write_on(&mut written, sample, &Key::new(1))?;
    println!("{}", String::from_iter(written.into_iter().map(|id| alphabet[id as usize])));
    Ok(())
}

fn main() -> ExitCode {
    run(Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
