//! `tallow classify`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use tallow::io::Image;
use tallow::{ImageClassifier, Result};

use super::until_exit;
use crate::device::DeviceOption;
use crate::help::examples;
use crate::input::{Failures, piped};
use crate::output::{Results, Stop};

#[derive(Args)]
#[command(after_help = examples(&["tallow classify --top 3 cat.jpg dog.png"]))]
pub struct Classify {
    /// JPEG, PNG or WebP files; - is standard input
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// A ResNet or a ViT: a hub id, id@revision or a folder
    #[arg(long, short, default_value = ImageClassifier::DEFAULT_MODEL)]
    model: String,
    #[command(flatten)]
    device: DeviceOption,
    /// How many labels to give each image
    #[arg(long, value_name = "N", default_value = "5", value_parser = count)]
    top: NonZeroUsize,
}

#[derive(Serialize)]
struct Line<'a> {
    file: &'a str,
    labels: Vec<Scored<'a>>,
}

#[derive(Serialize)]
struct Scored<'a> {
    label: &'a str,
    score: f32,
}

fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number, 1 or more")
}

impl Classify {
    pub fn run(self) -> Result<(), Stop> {
        let (mut results, mut loaded, mut failures) =
            (Results::new(), None, Failures::among(self.images.len()));
        for path in &self.images {
            let image = match open(path) {
                Ok(image) => image,
                Err(error) => {
                    failures.add(error)?;
                    continue;
                }
            };
            // Only now, so that a mistyped name doesn't wait for a download.
            let classifier = match loaded {
                Some(classifier) => classifier,
                None => *loaded.insert(until_exit(ImageClassifier::load(self.device.source(&self.model))?)),
            };
            for labels in classifier.classify(&[image], self.top.get())? {
                let labels = labels.iter().map(|label| Scored { label: &label.name, score: label.score });
                results.json_line(&Line { file: &path.to_string_lossy(), labels: labels.collect() })?;
            }
            results.flush()?;
        }
        Ok(failures.finish("images couldn't be read")?)
    }
}

fn open(path: &Path) -> Result<Image> {
    let _span = tracing::trace_span!(target: "tallow::stage", "decode").entered();
    match piped(path, "an image")? {
        Some(input) => Image::read(input.lock()).map_err(|error| error.context("standard input")),
        None => Image::open(path),
    }
}
