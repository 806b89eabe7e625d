//! One vector for a sequence from the vectors of its tokens.

use serde::Deserialize;
use tallow_core::{DType, Tensor, keep};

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
        let (starts, ends) = batch.spans();
        let lasts = ends - 1;
        let firsts = if self.include_prompt {
            starts.clone()
        } else {
            (&starts + &batch.prompt_tokens).minimum(&lasts)
        };
        let rows = Tensor::arange(hidden.dim(0));
        // `[sequences, tokens]`, so that one product makes a weighted sum for the whole batch.
        let is_pooled = rows.ge(firsts.unsqueeze(1)) & rows.le(lasts.unsqueeze(1));
        let sum = |weights: Tensor, divisor: fn(&Tensor) -> Tensor| {
            let weights = weights.cast(DType::F32);
            (&weights / divisor(&weights.sum(keep(1)))).cast(hidden.dtype()).matmul(hidden)
        };
        let pool = |mode: &Mode| match mode {
            Mode::Cls => hidden.take(&firsts, 0),
            Mode::LastToken => hidden.take(&lasts, 0),
            Mode::Mean => sum(is_pooled.clone(), Tensor::clone),
            Mode::MeanSqrtLen => sum(is_pooled.clone(), Tensor::sqrt),
            Mode::WeightedMean => sum((&rows - starts.unsqueeze(1) + 1) * &is_pooled, Tensor::clone),
            Mode::Max => {
                let candidates = is_pooled.any(0).unsqueeze(1).select(hidden, f64::NEG_INFINITY);
                let nothing = Tensor::full([firsts.dim(0), hidden.dim(1)], f64::NEG_INFINITY, hidden.dtype());
                nothing.scatter_max(&is_pooled.argmax(0).unsqueeze(1), candidates, 0)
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
