//! `tallow embed`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use indicatif::ProgressBar;
use serde::ser::{Serialize, SerializeMap, Serializer};
use tallow::Embedder;
use tallow::models::{Prompt, TextEmbedding};
use tallow_io::NpyWriter;

use super::until_exit;
use crate::device::DeviceOption;
use crate::help::examples;
use crate::input::{Input, InputOptions};
use crate::output::{CutWarnings, Results, Stop, note};
use crate::progress::text_counter;

#[derive(Args)]
#[command(after_help = examples(&[
    r#"tallow embed "a cat" "a dog""#,
    "tallow embed --file lines.txt --output vectors.npy",
]))]
pub struct Embed {
    /// A hub id, id@revision or a folder
    #[arg(long, short, default_value = Embedder::DEFAULT_MODEL)]
    model: String,
    #[command(flatten)]
    device: DeviceOption,
    #[command(flatten)]
    input: InputOptions,
    /// Read each input as a JSON object with a "text"; its other fields pass through
    #[arg(long)]
    jsonl: bool,
    /// Write the embeddings to a NumPy file, a row for each input, instead of printing them
    #[arg(long, short, value_name = "OUT.npy", value_parser = PathBufValueParser::new().try_map(numpy_file))]
    output: Option<PathBuf>,
    /// Put one of the model's prompts before each text: query, document or another of its names
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    /// Put this before each text, such as "query: "
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_name")]
    prompt: Option<String>,
}

impl Embed {
    pub fn run(self) -> Result<(), Stop> {
        if let Some(output) = &self.output {
            self.input.refuse_to_overwrite(output)?;
        }
        let prompt = self.prompt();
        let mut inputs = self.input.open()?.json_objects(self.jsonl);
        let embedder = until_exit(Embedder::load(self.device.source(&self.model))?);
        if let (Some(name), "") = (&self.prompt_name, embedder.prompt_text(&prompt)?) {
            note(format_args!("warning: the model's files have no {name} prompt; --prompt can give one"));
        }

        let mut matrix = self.output.map(|path| NpyWriter::create(path, embedder.dimension())).transpose()?;
        let counter = if matrix.is_some() { text_counter() } else { ProgressBar::hidden() };
        let mut results = Results::new();
        let mut warnings = CutWarnings::new(embedder.max_length(&prompt));
        while let Some(batch) = inputs.next_batch()? {
            for (input, embedding) in batch.iter().zip(&embedder.embed_with(&batch, &prompt)?) {
                if embedding.truncated {
                    counter.suspend(|| warnings.add(&input.place));
                }
                match &mut matrix {
                    Some(matrix) => matrix.push(&embedding.vector)?,
                    None => results.json_line(&Line { input, embedding })?,
                }
            }
            results.flush()?;
            counter.inc(batch.len() as u64);
        }
        Ok(matrix.map_or(Ok(()), NpyWriter::finish)?)
    }

    fn prompt(&self) -> Prompt {
        match (&self.prompt, self.prompt_name.as_deref()) {
            (Some(text), _) => Prompt::Text(text.clone()),
            (_, Some("query")) => Prompt::Query,
            (_, Some("document")) => Prompt::Document,
            (_, Some(name)) => Prompt::Named(name.into()),
            (None, None) => Prompt::Default,
        }
    }
}

/// Under another name the user expects another format, or has named the texts' own file.
fn numpy_file(path: PathBuf) -> Result<PathBuf, &'static str> {
    match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("npy") => Ok(path),
        _ => Err("the name must end in .npy; for JSON lines, redirect standard output instead"),
    }
}

struct Line<'a> {
    input: &'a Input,
    embedding: &'a TextEmbedding,
}

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Input { text, fields, .. } = self.input;
        let mut line = serializer.serialize_map(None)?;
        if fields.is_empty() {
            line.serialize_entry("text", text)?;
        }
        for (name, value) in fields.iter().filter(|(name, _)| name != "embedding") {
            line.serialize_entry(name, value)?;
        }
        line.serialize_entry("embedding", &self.embedding.vector)?;
        if self.embedding.truncated && fields.iter().all(|(name, _)| name != "truncated") {
            line.serialize_entry("truncated", &true)?;
        }
        line.end()
    }
}
