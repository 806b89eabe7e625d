//! One vector for a sequence from the vectors of its tokens.

use std::ops::Range;

use serde::Deserialize;
use tallow_core::{Tensor, keep};

use crate::TokenBatch;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Cls,
    Max,
    Mean,
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLen,
    WeightedMean,
    LastToken,
}

/// Several modes give their vectors side by side.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Config")]
pub(super) struct Pooling {
    modes: Vec<Mode>,
    include_prompt: bool,
}

impl Default for Pooling {
    fn default() -> Self {
        Self { modes: vec![Mode::Mean], include_prompt: true }
    }
}

impl Pooling {
    pub fn width(&self, hidden: usize) -> usize {
        hidden * self.modes.len()
    }

    pub fn forward(&self, hidden: &Tensor, batch: &TokenBatch) -> Tensor {
        let skip = if self.include_prompt { 0 } else { batch.prompt_tokens };
        let pooled = |span: &Range<usize>| span.start + skip.min(span.len() - 1)..span.end;
        // All modes but one are weighted sums, which one matmul does for the whole batch.
        let sum = |weight: &dyn Fn(usize, Range<usize>) -> f32| {
            let (rows, tokens) = (batch.spans().len(), batch.spans().last().map_or(0, |span| span.end));
            let mut matrix = vec![0.0; rows * tokens];
            for (row, span) in matrix.chunks_mut(tokens).zip(batch.spans()) {
                let places = pooled(&span).start - span.start..span.len();
                places.clone().for_each(|place| row[span.start + place] = weight(place, places.clone()));
            }
            Tensor::from_vec(matrix, [rows, tokens]).cast(hidden.dtype()).matmul(hidden)
        };
        let pool = |mode: &Mode| match mode {
            Mode::Cls => sum(&|place, all| f32::from(place == all.start)),
            Mode::LastToken => sum(&|place, all| f32::from(place + 1 == all.end)),
            Mode::Mean => sum(&|_, all| 1.0 / all.len() as f32),
            Mode::MeanSqrtLen => sum(&|_, all| 1.0 / (all.len() as f32).sqrt()),
            Mode::WeightedMean => {
                sum(&|place, all| (2 * (place + 1)) as f32 / (all.len() * (all.start + 1 + all.end)) as f32)
            }
            Mode::Max => {
                let max = |rows: Range<usize>| hidden.narrow(0, rows.start, rows.len()).max(keep(0));
                Tensor::concat(&batch.spans().map(|span| max(pooled(&span))).collect::<Vec<_>>(), 0)
            }
        };
        Tensor::concat(&self.modes.iter().map(pool).collect::<Vec<_>>(), 1)
    }
}

/// The module's `config.json`, which names its modes or, in older models, has a flag for each.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    pooling_mode: Option<serde_json::Value>,
    pooling_mode_cls_token: bool,
    pooling_mode_max_tokens: bool,
    pooling_mode_mean_tokens: bool,
    pooling_mode_mean_sqrt_len_tokens: bool,
    pooling_mode_weightedmean_tokens: bool,
    pooling_mode_lasttoken: bool,
    include_prompt: Option<bool>,
}

impl TryFrom<Config> for Pooling {
    type Error = serde_json::Error;

    fn try_from(config: Config) -> Result<Self, Self::Error> {
        let flags = [
            (config.pooling_mode_cls_token, Mode::Cls),
            (config.pooling_mode_max_tokens, Mode::Max),
            (config.pooling_mode_mean_tokens, Mode::Mean),
            (config.pooling_mode_mean_sqrt_len_tokens, Mode::MeanSqrtLen),
            (config.pooling_mode_weightedmean_tokens, Mode::WeightedMean),
            (config.pooling_mode_lasttoken, Mode::LastToken),
        ];
        let mut modes: Vec<Mode> = match config.pooling_mode {
            Some(names) if names.is_array() => serde_json::from_value(names)?,
            Some(name) => vec![serde_json::from_value(name)?],
            None => flags.into_iter().filter_map(|(is_set, mode)| is_set.then_some(mode)).collect(),
        };
        if modes.is_empty() {
            modes.push(Mode::Mean);
        }
        Ok(Self { modes, include_prompt: config.include_prompt.unwrap_or(true) })
    }
}
