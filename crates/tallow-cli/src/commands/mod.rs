//! The subcommands, one a file.

mod chat;
mod classify;
mod completions;
mod convert;
mod devices;
mod download;
mod embed;
mod generate;
mod inspect;
mod perplexity;
mod quantize;
mod rerank;
mod run;
mod transcribe;

use clap::Subcommand;

use crate::output::Stop;

#[derive(Subcommand)]
pub enum Command {
    /// Answers or continues a prompt with a language model
    Generate(generate::Generate),
    /// Holds a conversation with a language model
    Chat(chat::Chat),
    /// Writes a language model as a quantized GGUF file
    Quantize(quantize::Quantize),
    /// Prints a language model's perplexity on a text
    Perplexity(perplexity::Perplexity),
    /// Prints an embedding for each text, as a line of JSON
    Embed(embed::Embed),
    /// Prints the texts in order of how well they answer a query, as lines of JSON
    Rerank(rerank::Rerank),
    /// Prints the labels that fit each image best, as lines of JSON
    Classify(classify::Classify),
    /// Prints what is said in audio files, as text, subtitles or JSON
    Transcribe(transcribe::Transcribe),
    /// Fetches what a model needs, for a machine that runs offline
    Download(download::Download),
    /// Runs an exported graph on .npy files
    Run(run::Run),
    /// Shows a weight file's metadata and tensors, or what an exported graph takes and gives
    Inspect(inspect::Inspect),
    /// Rewrites a weight file in another format or dtype
    Convert(convert::Convert),
    /// Lists the devices that --device can name, and says why others are missing
    Devices(devices::Devices),
    /// Prints a script that completes these commands and their options in a shell
    Completions(completions::Completions),
}

impl Command {
    pub fn is_tensor_parallel(&self) -> bool {
        match self {
            Self::Generate(command) => command.generation.model.tensor_parallel,
            Self::Chat(command) => command.generation.model.tensor_parallel,
            Self::Perplexity(command) => command.model.tensor_parallel,
            _ => false,
        }
    }

    pub fn run(self) -> Result<(), Stop> {
        match self {
            Self::Generate(command) => command.run(),
            Self::Chat(command) => command.run(),
            Self::Quantize(command) => command.run(),
            Self::Perplexity(command) => command.run(),
            Self::Embed(command) => command.run(),
            Self::Rerank(command) => command.run(),
            Self::Classify(command) => command.run(),
            Self::Transcribe(command) => command.run(),
            Self::Download(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Convert(command) => command.run(),
            Self::Devices(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// Leaves a model to the operating system: freeing its vocabulary word by word takes milliseconds.
fn until_exit<T>(model: T) -> &'static T {
    Box::leak(Box::new(model))
}
