//! Picking a token from logits, in a few passes over the vocabulary and without sorting it.

use std::hash::{BuildHasher, RandomState};

use ahash::AHashSet;
use tallow_core::{DType, Key, Result, Tensor};

use super::GenerationOptions;
use super::options::Sampling;
use crate::errors::not_numbers;

/// A pass keeps one figure for each block of this many tokens, and then looks into the few blocks that matter.
const BLOCK: usize = 256;
/// Independent accumulators, which the compiler keeps in vector registers.
const LANES: usize = 16;
/// Uniform numbers are made this many at a time.
const DRAWS: usize = 64;
/// Below this, no token but the likeliest has any chance.
const LOWEST_TEMPERATURE: f32 = 1e-12;

/// Picks the tokens of one text from their logits, for a program that runs a model step by step itself.
///
/// ```
/// # use tallow_models::{GenerationOptions, Sampler};
/// let mut sampler = Sampler::new(&GenerationOptions::new().repetition_penalty(2.0), &[1])?;
/// assert_eq!(sampler.sample(&mut [0.5, 3.0, 2.0])?, 2);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sampler {
    sampling: Sampling,
    seen: AHashSet<u32>,
    seed: u64,
    refills: u32,
    uniforms: Vec<f32>,
}

impl Sampler {
    /// A sampler for the text that follows `prompt`. It takes the seed and the settings for sampling from `options`.
    pub fn new(options: &GenerationOptions, prompt: &[u32]) -> Result<Self> {
        options.check()?;
        Ok(Self {
            sampling: options.sampling,
            seen: prompt.iter().copied().collect(),
            seed: options.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            refills: 0,
            uniforms: Vec::new(),
        })
    }

    pub(super) fn for_index(self, index: usize) -> Self {
        Self { seed: self.seed.wrapping_add(index as u64), ..self }
    }

    /// The next token. `logits` has a value for each token, minus infinity to forbid it, and is overwritten.
    pub fn sample(&mut self, logits: &mut [f32]) -> Result<u32> {
        self.penalize(logits);
        let maxima: Vec<f32> = logits.chunks(BLOCK).map(maximum).collect();
        let best = maximum(&maxima);
        if !best.is_finite() {
            return Err(not_numbers());
        }
        let Sampling { temperature, top_k, .. } = self.sampling;
        let token = if temperature < LOWEST_TEMPERATURE {
            at_least(logits, &maxima, best).next().unwrap_or_default()
        } else if (1..logits.len()).contains(&top_k) {
            let tokens = likeliest(logits, &maxima, top_k);
            let kept: Vec<f32> = tokens.iter().map(|&token| logits[token]).collect();
            tokens[self.draw(&kept, best)?]
        } else {
            self.draw(logits, best)?
        };
        self.seen.insert(token as u32);
        Ok(token as u32)
    }

    fn penalize(&self, logits: &mut [f32]) {
        let penalty = self.sampling.repetition_penalty;
        if penalty == 1.0 {
            return;
        }
        for &token in &self.seen {
            if let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) {
                *logit =
                    if *logit < 0.0 { *logit * penalty } else { *logit / penalty }.clamp(f32::MIN, f32::MAX);
            }
        }
    }

    /// Draws an index by the temperature, top-p and min-p.
    ///
    /// Top-p keeps a token if the likelier ones have less than p of the mass. A draw that fails this test rules out
    /// every token that is no likelier, so drawing again among the rest is exact, and ends in a few rounds.
    fn draw(&mut self, logits: &[f32], best: f32) -> Result<usize> {
        let Sampling { temperature, top_p, min_p, .. } = self.sampling;
        // The likeliest token weighs 1, so min-p is itself the lowest weight to keep.
        let weights =
            ((Tensor::from_slice(logits, [logits.len()]) - best) / temperature).exp().to_vec::<f32>()?;
        let mut pool = Pool::new(&weights, min_p.max(f32::MIN_POSITIVE));
        if top_p == 1.0 {
            return Ok(pool.pick(self.uniform()?));
        }
        let total = if min_p > 0.0 { Pool::new(&weights, 0.0).mass } else { pool.mass };
        loop {
            let index = pool.pick(self.uniform()?);
            pool = Pool::new(&weights, weights[index].next_up());
            if pool.mass == 0.0 || pool.mass < f64::from(top_p) * total {
                return Ok(index);
            }
        }
    }

    fn uniform(&mut self) -> Result<f64> {
        if self.uniforms.is_empty() {
            self.uniforms =
                Key::new(self.seed).fold_in(self.refills).uniform([DRAWS], DType::F32).to_vec()?;
            self.refills = self.refills.wrapping_add(1);
        }
        Ok(self.uniforms.pop().map_or(0.0, f64::from))
    }
}

/// The weights that reach a floor, ready to be drawn from.
struct Pool<'a> {
    weights: &'a [f32],
    floor: f32,
    blocks: Vec<f32>,
    mass: f64,
}

impl<'a> Pool<'a> {
    fn new(weights: &'a [f32], floor: f32) -> Self {
        let add = |sum: f32, weight: f32| sum + if weight >= floor { weight } else { 0.0 };
        let blocks: Vec<f32> =
            weights.chunks(BLOCK).map(|block| fold_lanes(block, 0.0, add).iter().sum()).collect();
        Self { weights, floor, mass: blocks.iter().copied().map(f64::from).sum(), blocks }
    }

    /// The index at which the running mass passes `share` of the whole.
    fn pick(&self, share: f64) -> usize {
        let (block, rest) = passing(&self.blocks, f32::MIN_POSITIVE, share * self.mass);
        let start = block * BLOCK;
        start + passing(&self.weights[start..self.weights.len().min(start + BLOCK)], self.floor, rest).0
    }
}

/// Where the running sum of the weights that reach `floor` passes `target`, and by how much the weights before fall
/// short of it. If rounding keeps it from passing, the last of them stands in.
fn passing(weights: &[f32], floor: f32, mut target: f64) -> (usize, f64) {
    let mut found = (0, target);
    for (index, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight >= floor) {
        found = (index, target);
        target -= f64::from(weight);
        if target < 0.0 {
            break;
        }
    }
    found
}

/// The `count` tokens with the highest logits, and any that tie with the last.
fn likeliest(logits: &[f32], maxima: &[f32], count: usize) -> Vec<usize> {
    // That many blocks have a logit at least this high, so no lower one is needed.
    let mut tokens: Vec<usize> = at_least(logits, maxima, nth_highest(maxima.to_vec(), count)).collect();
    let lowest = nth_highest(tokens.iter().map(|&token| logits[token]).collect(), count);
    tokens.retain(|&token| logits[token] >= lowest);
    tokens
}

/// Counting from 1. With fewer values than that, the lowest finite number.
fn nth_highest(mut values: Vec<f32>, n: usize) -> f32 {
    if n > values.len() {
        return f32::MIN;
    }
    values.select_nth_unstable_by(n - 1, |a, b| b.total_cmp(a)).1.max(f32::MIN)
}

fn at_least(logits: &[f32], maxima: &[f32], floor: f32) -> impl Iterator<Item = usize> {
    let blocks = (0..maxima.len()).filter(move |&block| maxima[block] >= floor);
    let tokens = blocks.flat_map(|block| block * BLOCK..logits.len().min((block + 1) * BLOCK));
    tokens.filter(move |&token| logits[token] >= floor)
}

/// Passes over NaN.
fn maximum(values: &[f32]) -> f32 {
    let higher = |a: f32, b: f32| if b > a { b } else { a };
    fold_lanes(values, f32::NEG_INFINITY, higher).into_iter().fold(f32::NEG_INFINITY, higher)
}

fn fold_lanes(values: &[f32], start: f32, step: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let mut lanes = [start; LANES];
    let mut fold =
        |row: &[f32]| lanes.iter_mut().zip(row).for_each(|(lane, &value)| *lane = step(*lane, value));
    let (rows, rest) = values.as_chunks::<LANES>();
    rows.iter().for_each(|row| fold(row));
    fold(rest);
    lanes
}
