//! Choosing a window's tokens: greedily, by sampling or by beam search, within Whisper's rules.

use tallow_core::{Result, Tensor};

use super::runner::Decoding;
use super::vocabulary::Vocabulary;
use crate::{GenerationOptions, Sampler, TranscriptionOptions, stage};

/// A window's first timestamp is at most one second.
const LATEST_FIRST_TIMESTAMP: usize = 50;
const FORBIDDEN: f32 = f32::NEG_INFINITY;

/// A search for the tokens that follow a prompt.
pub(super) struct Search<'a> {
    pub vocabulary: &'a Vocabulary,
    pub options: &'a TranscriptionOptions,
    pub has_timestamps: bool,
    pub max_tokens: usize,
    /// One sequence, which has been fed the prompt.
    pub prompted: Decoding<'a>,
    /// The logits after the prompt.
    pub logits: Vec<f32>,
}

#[derive(Clone, Default)]
pub(super) struct Hypothesis {
    /// Without the end token.
    pub tokens: Vec<u32>,
    /// Of the tokens and of the end token.
    log_probability: f32,
}

impl Hypothesis {
    pub fn mean_log_probability(&self) -> f32 {
        self.log_probability / (self.tokens.len() + 1) as f32
    }
}

impl Search<'_> {
    /// Draws one sequence. At a temperature of 0 each token is the likeliest.
    pub fn sample(&self, temperature: f32) -> Result<Hypothesis> {
        let settings = GenerationOptions::new().temperature(temperature).seed(temperature.to_bits().into());
        let mut sampler = Sampler::new(&settings, &[])?;
        let (mut decoding, mut logits) = (self.prompted.clone(), self.logits.clone());
        let mut found = Hypothesis::default();
        loop {
            let span = stage!("sample");
            let total = self.restrict(&mut logits, &found.tokens)?;
            // With no penalty, the sampler leaves the logits as they are.
            let token = sampler.sample(&mut logits)?;
            found.log_probability += logits[token as usize] - total;
            drop(span);
            found.tokens.extend(Some(token).filter(|&token| token != self.vocabulary.end));
            if token == self.vocabulary.end || self.must_stop(&found) {
                return Ok(found);
            }
            logits = decoding.feed(&[token])?;
        }
    }

    /// Keeps the `width` likeliest sequences until as many have ended, and gives the likeliest for its length.
    pub fn beams(&self, width: usize) -> Result<Hypothesis> {
        let (mut decoding, mut logits) = (self.prompted.clone(), self.logits.clone());
        let (mut beams, mut ended) = (vec![Hypothesis::default()], Vec::new());
        loop {
            let (mut next, mut parents, mut ids) = (Vec::new(), Vec::new(), Vec::new());
            for (log_probability, parent, token) in self.continuations(&beams, &mut logits, width + 1)? {
                let mut longer = Hypothesis { log_probability, tokens: beams[parent].tokens.clone() };
                if token == self.vocabulary.end {
                    ended.push(longer);
                    continue;
                }
                longer.tokens.push(token);
                next.push(longer);
                parents.push(parent as u32);
                ids.push(token);
                if next.len() == width {
                    break;
                }
            }
            if ended.len() >= width || next.first().is_none_or(|beam| self.must_stop(beam)) {
                let candidates = if ended.is_empty() { next } else { ended };
                let by_mean = |a: &Hypothesis, b: &Hypothesis| {
                    a.mean_log_probability().total_cmp(&b.mean_log_probability())
                };
                return Ok(candidates.into_iter().max_by(by_mean).unwrap_or_default());
            }
            if !parents.iter().copied().eq(0..beams.len() as u32) {
                decoding.choose(&parents)?;
            }
            (beams, logits) = (next, decoding.feed(&ids)?);
        }
    }

    /// The log-probability, beam and token of each beam's `count` best continuations, the likeliest first.
    fn continuations(
        &self,
        beams: &[Hypothesis],
        logits: &mut [f32],
        count: usize,
    ) -> Result<Vec<(f32, usize, u32)>> {
        let _span = stage!("sample");
        let mut found = Vec::new();
        for (parent, (beam, logits)) in beams.iter().zip(logits.chunks_mut(self.vocabulary.size)).enumerate()
        {
            let base = beam.log_probability - self.restrict(logits, &beam.tokens)?;
            let best = highest(logits, count).into_iter();
            found.extend(best.map(|token| (base + logits[token], parent, token as u32)));
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(found)
    }

    fn must_stop(&self, hypothesis: &Hypothesis) -> bool {
        hypothesis.tokens.len() >= self.max_tokens || self.options.is_cancelled()
    }

    /// Forbids what can't follow `tokens`, and gives the log of the rest's total weight.
    fn restrict(&self, logits: &mut [f32], tokens: &[u32]) -> Result<f32> {
        let Vocabulary { end, first_timestamp, suppressed, .. } = self.vocabulary;
        let at_first = suppressed.at_first.iter().filter(|_| tokens.is_empty());
        for &token in suppressed.always.iter().chain(at_first).flatten() {
            if let Some(logit) = logits.get_mut(token) {
                *logit = FORBIDDEN;
            }
        }
        let (untimed, times) = logits.split_at_mut(*first_timestamp as usize);
        untimed[*end as usize + 1..].fill(FORBIDDEN);
        if self.has_timestamps {
            self.pair_timestamps(untimed, times, tokens)?;
        } else {
            times.fill(FORBIDDEN);
        }
        log_total(logits)
    }

    /// A text lies between two timestamps, and time doesn't run backwards.
    fn pair_timestamps(&self, untimed: &mut [f32], times: &mut [f32], tokens: &[u32]) -> Result<()> {
        let time = |token: &u32| self.vocabulary.time(*token);
        let latest = tokens.iter().rev().find_map(time).unwrap_or(0);
        let mut recent = tokens.iter().rev().map(|token| time(token).is_some());
        let allowed = match (recent.next(), recent.next()) {
            (None, _) => {
                untimed.fill(FORBIDDEN);
                0..LATEST_FIRST_TIMESTAMP + 1
            }
            // A segment has just begun.
            (Some(true), None | Some(true)) => 0..0,
            // One has just ended.
            (Some(true), Some(false)) => {
                untimed[..self.vocabulary.end as usize].fill(FORBIDDEN);
                latest..times.len()
            }
            (Some(false), _) => latest + 1..times.len(),
        };
        let [first, end] = [allowed.start, allowed.end].map(|place| place.min(times.len()));
        times[..first].fill(FORBIDDEN);
        times[end..].fill(FORBIDDEN);
        // The chance that it is time for a timestamp is spread over many of them.
        if first < end && log_total(&times[first..end])? > Tensor::new(&*untimed).max(0).item()? {
            untimed.fill(FORBIDDEN);
        }
        Ok(())
    }
}

/// The log of the sum of the exponentials.
pub(super) fn log_total(logits: &[f32]) -> Result<f32> {
    Tensor::new(logits).logsumexp(0).item()
}

/// The places of the `count` highest logits that aren't forbidden, in one pass.
fn highest(logits: &[f32], count: usize) -> Vec<usize> {
    let (mut best, mut floor) = (Vec::<usize>::new(), FORBIDDEN);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > floor {
            best.insert(best.partition_point(|&known| logits[known] >= logit), token);
            best.truncate(count);
            floor = best.get(count - 1).map_or(FORBIDDEN, |&last| logits[last]);
        }
    }
    best
}
