//! The frequencies of rotary position embeddings, and the ways that models stretch them to longer contexts.

use std::f64::consts::TAU;

use tallow_nn::Rope;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rotary {
    /// How many features of a head are turned.
    pub width: usize,
    pub base: f64,
    pub scaling: Scaling,
    /// Multiplies the turned features.
    pub magnitude: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scaling {
    None,
    /// Divides every frequency.
    Linear(f64),
    /// Divides each frequency by a number of its own.
    Divisors(Vec<f64>),
    Yarn(Yarn),
    /// LongRoPE: one set of divisors for sequences of up to `trained_length` tokens, and one for longer ones.
    ByLength {
        short: Vec<f64>,
        long: Vec<f64>,
        trained_length: usize,
    },
}

/// Keeps the pairs that turned often in the trained context, slows those that didn't, and blends the rest.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Yarn {
    pub factor: f64,
    pub trained_length: usize,
    /// The numbers of turns at which the blend starts and ends.
    pub fast_turns: f64,
    pub slow_turns: f64,
    /// Whether the blend starts and ends at whole pairs.
    pub rounds: bool,
}

impl Rotary {
    /// The base of models that name none.
    pub const BASE: f64 = 10_000.0;

    pub fn plain(width: usize, base: f64) -> Self {
        Self { width, base, scaling: Scaling::None, magnitude: 1.0 }
    }

    /// The layer for sequences within the trained length, or past it.
    pub fn rope(&self, is_long: bool) -> Rope {
        let scaled = self.unscaled().enumerate().map(|(pair, frequency)| match &self.scaling {
            Scaling::None => frequency,
            Scaling::Linear(factor) => frequency / factor,
            Scaling::Divisors(divisors) => frequency / divisors[pair],
            Scaling::Yarn(yarn) => blend(frequency, yarn.factor, yarn.slowed_share(self, pair)),
            Scaling::ByLength { short, long, .. } => {
                frequency / if is_long { long[pair] } else { short[pair] }
            }
        });
        Rope::from_frequencies(scaled).magnitude(self.magnitude)
    }

    /// Llama 3.1 slows the pairs that turned fewer than `slow_turns` times in the trained context, keeps
    /// those that turned more than `fast_turns` times, and blends the rest.
    pub fn llama3_divisors(&self, factor: f64, length: usize, slow_turns: f64, fast_turns: f64) -> Vec<f64> {
        let divisor = |frequency: f64| {
            let turns = length as f64 * frequency / TAU;
            let slowed =
                if turns < slow_turns { 1.0 } else { (fast_turns - turns) / (fast_turns - slow_turns) };
            1.0 / blend(1.0, factor, slowed.max(0.0))
        };
        self.unscaled().map(divisor).collect()
    }

    pub fn validate(&self, depth: usize) -> Result<(), String> {
        let Self { width, base, .. } = *self;
        if width == 0 || width > depth || !width.is_multiple_of(2) {
            return Err(format!("{width} features of a head of {depth} can't be turned in pairs"));
        }
        let (factors, lists) = match &self.scaling {
            Scaling::None => (vec![], vec![]),
            Scaling::Linear(factor) => (vec![*factor], vec![]),
            Scaling::Divisors(divisors) => (vec![], vec![divisors]),
            Scaling::Yarn(yarn) => (vec![yarn.factor, yarn.fast_turns, yarn.slow_turns], vec![]),
            Scaling::ByLength { short, long, .. } => (vec![], vec![short, long]),
        };
        if let Some(list) = lists.iter().find(|list| list.len() != width / 2) {
            return Err(format!("there are {} RoPE factors for {} pairs of features", list.len(), width / 2));
        }
        let mut numbers = factors.iter().chain(lists.into_iter().flatten()).chain([&base, &self.magnitude]);
        match numbers.find(|&&number| !is_positive(number)) {
            Some(number) => Err(format!("a RoPE base or factor is {number}, which isn't a positive number")),
            None => Ok(()),
        }
    }

    fn unscaled(&self) -> impl Iterator<Item = f64> {
        (0..self.width / 2).map(|pair| self.base.powf(-2.0 * pair as f64 / self.width as f64))
    }
}

impl Yarn {
    pub const FAST_TURNS: f64 = 32.0;
    pub const SLOW_TURNS: f64 = 1.0;

    /// What makes up for the flatter attention of a context that is `factor` times longer.
    pub fn magnitude(factor: f64, strength: f64) -> f64 {
        1.0 + 0.1 * strength * factor.max(1.0).ln()
    }

    fn slowed_share(&self, rotary: &Rotary, pair: usize) -> f64 {
        let width = rotary.width as f64;
        let pair_with =
            |turns: f64| width / 2.0 * (self.trained_length as f64 / (turns * TAU)).log(rotary.base);
        let (first, last) = (pair_with(self.fast_turns), pair_with(self.slow_turns));
        let (first, last) = if self.rounds { (first.floor(), last.ceil()) } else { (first, last) };
        let (first, last) = (first.max(0.0), last.min(width - 1.0));
        ((pair as f64 - first) / if first == last { 0.001 } else { last - first }).clamp(0.0, 1.0)
    }
}

fn blend(frequency: f64, factor: f64, slowed_share: f64) -> f64 {
    frequency * (1.0 - slowed_share + slowed_share / factor)
}

/// Whether the number is above zero and finite in `f32`, where it is used.
pub(super) fn is_positive(number: f64) -> bool {
    number > 0.0 && (number as f32).is_normal()
}
