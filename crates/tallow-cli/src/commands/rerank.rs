//! `tallow rerank`.

use clap::Args;
use serde::Serialize;
use tallow::Reranker;

use super::until_exit;
use crate::device::DeviceOption;
use crate::help::examples;
use crate::input::{Input, InputOptions};
use crate::output::{CutWarnings, Results, Stop};

#[derive(Args)]
#[command(after_help = examples(&[
    r#"tallow rerank --query "What do cats eat?" "Rain is wet." "Cats eat fish.""#,
    r#"tallow rerank --query "What do cats eat?" --file passages.txt"#,
]))]
pub struct Rerank {
    /// What the texts should answer
    #[arg(long, short, allow_hyphen_values = true)]
    query: String,
    /// A cross-encoder: a hub id, id@revision or a folder
    #[arg(long, short, default_value = Reranker::DEFAULT_MODEL)]
    model: String,
    #[command(flatten)]
    device: DeviceOption,
    #[command(flatten)]
    input: InputOptions,
}

#[derive(Serialize)]
struct Line<'a> {
    index: usize,
    score: f32,
    text: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

impl Rerank {
    pub fn run(self) -> Result<(), Stop> {
        let inputs = self.input.open()?;
        let reranker = until_exit(Reranker::load(self.device.source(&self.model))?);
        let inputs: Vec<Input> = inputs.collect::<Result<_, _>>()?;

        let mut results = Results::new();
        let mut warnings = CutWarnings::new(reranker.max_length());
        for ranked in reranker.rerank(&self.query, &inputs)? {
            let Input { text, place, .. } = &inputs[ranked.index];
            if ranked.truncated {
                warnings.add(place);
            }
            let (index, score, truncated) = (ranked.index, ranked.score, ranked.truncated);
            results.json_line(&Line { index, score, text, truncated })?;
        }
        results.flush()
    }
}
