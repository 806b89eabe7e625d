//! What `generate` and `chat` share: their arguments, and printing an answer as it comes.

mod answer;

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tallow::models::{Constraint, GenerationOptions, Message};
use tallow::{DType, LanguageModel, Result};

pub use answer::{print_answer, report_end};

use crate::input::read_file;
use crate::model::ModelArgs;

/// The temperature for a user who asks for sampling, but gives none.
const SAMPLING_TEMPERATURE: f32 = 0.8;

#[derive(Args)]
pub struct GenerationArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The type of the cached keys and values; f16 takes half the memory
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    #[arg(value_parser = PossibleValuesParser::new(["f32", "f16"]).try_map(|name| name.parse::<DType>()))]
    cache_dtype: DType,
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most new tokens in an answer
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1024, allow_negative_numbers = true)]
    pub max_tokens: usize,
    /// 0 takes the likeliest token [default: 0, or 0.8 with --seed, --top-k, --top-p or --min-p]
    #[arg(long, short, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw among this many of the likeliest tokens
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<usize>,
    /// Draw among the fewest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Draw among the tokens with at least this share of the likeliest one's probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Above 1, makes the tokens that have already appeared less likely
    #[arg(long, value_name = "R", default_value_t = 1.0, allow_negative_numbers = true)]
    repetition_penalty: f32,
    /// Makes the draws repeatable
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,
    /// End before this text; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Write JSON that satisfies the schema in this file
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,
    /// Write a text that matches this regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true, conflicts_with = "json_schema")]
    regex: Option<String>,
}

impl GenerationArgs {
    /// Call this before [`load`](Self::load), so that a mistake is found before any download.
    pub fn options(&self) -> Result<GenerationOptions> {
        let samples = self.seed.is_some() || self.top_k.is_some() || self.top_p.or(self.min_p).is_some();
        let mut options = GenerationOptions::new()
            .max_tokens(self.max_tokens)
            .temperature(self.temperature.unwrap_or(if samples { SAMPLING_TEMPERATURE } else { 0.0 }))
            .top_k(self.top_k.unwrap_or(0))
            .top_p(self.top_p.unwrap_or(1.0))
            .min_p(self.min_p.unwrap_or(0.0))
            .repetition_penalty(self.repetition_penalty);
        options = self.seed.into_iter().fold(options, GenerationOptions::seed);
        options = self.stop.iter().fold(options, GenerationOptions::stop);
        options = self.constraint()?.into_iter().fold(options, GenerationOptions::constraint);
        options.check().map(|()| options)
    }

    pub fn load(&self) -> Result<LanguageModel> {
        self.model.load()?.with_cache_dtype(self.cache_dtype)
    }

    /// The messages that a conversation starts with.
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    fn constraint(&self) -> Result<Option<Constraint>> {
        let Some(path) = &self.json_schema else {
            return self.regex.as_deref().map(Constraint::regex).transpose();
        };
        Constraint::json_schema(&read_file(path)?).map(Some).map_err(|error| error.context(path.display()))
    }
}
