//! Trains a small convolutional network to tell ten kinds of clothing apart.
//!
//! `cargo run --release -p tallow --example fashion_mnist -- /usr/share/datasets/fashion-mnist`

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use flate2::read::MultiGzDecoder;
use tallow::nn::{Flatten, MaxPool2d};
use tallow::prelude::*;
use tallow::{Error, ErrorKind};

const HOW_TO_GET_THE_DATA: &str = "On Debian or Ubuntu, `apt install dataset-fashion-mnist` puts the data in \
    /usr/share/datasets/fashion-mnist. Elsewhere, download the four *-ubyte.gz files of \
    https://github.com/zalandoresearch/fashion-mnist into one folder.";

/// Trains a CNN on Fashion-MNIST, and prints its test accuracy.
#[derive(Parser)]
struct Arguments {
    /// The folder with the four IDX files, plain or gzipped
    #[arg(default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// How often to go through the training images
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    epochs: u16,
    /// A folder for the log, the curves and a checkpoint to resume from
    #[arg(long)]
    out: Option<PathBuf>,
    /// Use only the first 512 images of each set
    #[arg(long)]
    short: bool,
}

fn network(w: &Weights) -> Result<Sequential> {
    Ok(Sequential::new()
        .then(Conv2d::new(1, 32, [3, 3], &w.at(0))?.padding(1))
        .then(Activation::Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Conv2d::new(32, 64, [3, 3], &w.at(3))?.padding(1))
        .then(Activation::Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Flatten)
        .then(Linear::new(64 * 7 * 7, 128, &w.at(7))?)
        .then(Activation::Relu)
        .then(Linear::new(128, 10, &w.at(9))?))
}

fn loss(model: &Sequential, (images, labels): &(Tensor, Tensor), context: &mut Context) -> Metrics {
    // About the mean and the standard deviation of the training pixels.
    let pixels = (images.cast(DType::F32) - 73) / 90;
    let logits = model.forward(&pixels.unsqueeze(1), context);
    Metrics::new(cross_entropy(&logits, labels)).with("accuracy", accuracy(&logits, labels))
}

fn run(arguments: Arguments) -> Result<()> {
    let load = |set: &str| {
        let limit = if arguments.short { 512 } else { usize::MAX };
        let images = read_idx(&arguments.data, &format!("{set}-images-idx3-ubyte"), &[28, 28], limit)?;
        let labels = read_idx(&arguments.data, &format!("{set}-labels-idx1-ubyte"), &[], limit)?;
        DataLoader::new(TensorDataset::new((images, labels.cast(DType::I64)))?, 128)
    };
    let (train, test) = (load("train")?.shuffle(0), load("t10k")?);

    let model = network(&Weights::random(0))?;
    let steps = u64::from(arguments.epochs) * train.steps_per_epoch();
    let adam = AdamW::new(Schedule::cosine_decay(2e-3, 0.0, steps), &model);
    let mut trainer = Trainer::new(&train).steps(steps).validate(&test);
    if let Some(folder) = arguments.out {
        trainer = trainer.folder(folder);
    }
    let state = trainer.fit(TrainState::new(model, adam, Key::new(0)), loss)?;

    let scores = state.evaluate(&test, loss)?;
    println!("test accuracy: {:.2}%", 100.0 * scores.get("accuracy").unwrap_or_default());
    Ok(())
}

/// Up to `limit` items of the given shape, from the IDX file of bytes called `name` or `name.gz`.
fn read_idx(folder: &Path, name: &str, item: &[usize], limit: usize) -> Result<Tensor> {
    // Some unpackers turn the last dash into a dot.
    let names = [name.to_string(), format!("{name}.gz"), name.replace("-idx", ".idx")];
    let Some(path) = names.iter().map(|name| folder.join(name)).find(|path| path.is_file()) else {
        let message = format!("{} has no {name} or {name}.gz. {HOW_TO_GET_THE_DATA}", folder.display());
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let read = || {
        // Browsers unpack downloads without renaming them, so the content decides.
        match &fs::read(&path)?[..] {
            packed @ [0x1f, 0x8b, ..] => parse_idx(MultiGzDecoder::new(packed), item, limit),
            plain => parse_idx(plain, item, limit),
        }
    };
    read().map_err(|cause| Error::io(&path, cause))
}

/// The format is big-endian 32-bit numbers (the element type and rank, then each size), and then the elements.
fn parse_idx(mut file: impl Read, item: &[usize], limit: usize) -> io::Result<Tensor> {
    const UNSIGNED_BYTES: usize = 0x0800;
    let mut number = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes).ok().map(|()| u32::from_be_bytes(bytes) as usize)
    };
    let count = number().filter(|&magic| magic == UNSIGNED_BYTES + 1 + item.len()).and_then(|_| number());
    let Some(count) = count.filter(|_| item.iter().all(|&size| number() == Some(size))) else {
        return Err(io::Error::other(format!(
            "not an IDX file of bytes whose items have the shape {item:?}"
        )));
    };
    let shape = [&[count.min(limit)], item].concat();
    let (size, mut elements) = (shape.iter().product(), Vec::new());
    // Asking for one byte more reaches the end of a whole file, where gzip's checksum is checked.
    if file.take(size as u64 + 1).read_to_end(&mut elements)? < size {
        return Err(io::Error::other(format!("the file ends before its {count} items do; it was cut off")));
    }
    elements.truncate(size);
    Ok(Tensor::from_vec(elements, shape))
}

fn main() -> ExitCode {
    run(Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
