//! `tallow perplexity`.

use std::path::{Path, PathBuf};

use clap::Args;
use tallow::models::PerplexityOptions;

use super::until_exit;
use crate::help::examples;
use crate::input::{read_file, read_standard_input};
use crate::model::ModelArgs;
use crate::output::{Results, Stop, note};
use crate::progress::share_bar;
use crate::ranks;

#[derive(Args)]
#[command(after_help = examples(&["tallow perplexity --model smollm2.gguf --chunks 20 book.txt"]))]
pub struct Perplexity {
    /// A text file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    pub model: ModelArgs,
    /// Tokens in a chunk, whose second half is scored [default: 512]
    #[arg(long, short, value_name = "N")]
    context: Option<usize>,
    /// Score only the first N chunks
    #[arg(long, value_name = "N")]
    chunks: Option<usize>,
}

impl Perplexity {
    pub fn run(self) -> Result<(), Stop> {
        let read = || if self.file == Path::new("-") { read_standard_input() } else { read_file(&self.file) };
        let text = ranks::from_first(|| read().map(Some))?.unwrap_or_default();
        let options = self.context.into_iter().fold(PerplexityOptions::new(), PerplexityOptions::context);
        let options = self.chunks.into_iter().fold(options, PerplexityOptions::max_chunks);
        let (model, bar) = (until_exit(self.model.load()?), share_bar());
        let outcome = model.perplexity(&text, &options, |so_far| {
            let message = format!("chunk {}/{}: {:.4}", so_far.chunks, so_far.total_chunks, so_far.value);
            if bar.is_hidden() {
                note(&message);
            }
            bar.set_message(message);
            bar.set_length(so_far.total_chunks as u64);
            bar.inc(1);
        });
        bar.finish_and_clear();
        let result = outcome.map_err(|error| error.context(self.file.display()))?;
        note(format_args!(
            "{} tokens scored, with a standard error of {:.4}",
            result.tokens, result.standard_error
        ));
        let mut results = Results::new();
        results.line(format_args!("{:.4}", result.value))?;
        results.flush()
    }
}
