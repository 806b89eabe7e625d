//! Log-mel spectrograms, with the settings of published speech models.

use std::f64::consts::TAU;

use tallow_core::internal::op;
use tallow_core::{DType, Dim, Result, Tensor, keep};

use super::{Stft, filters};
use crate::checks::{are_equal, ensure, sizes};

const WINDOW: usize = 400;
const HOP: usize = 160;
/// A centred frame begins this many samples before its time.
const BEFORE: usize = WINDOW / 2;
/// The last centred frame, one hop before the end, reaches at most this many samples past it.
const AFTER: usize = BEFORE - HOP;
const NYQUIST: f64 = LogMel::SAMPLE_RATE as f64 / 2.0;
const PREEMPHASIS: f64 = 0.97;

/// The log-mel features of 16 kHz audio: a frame of 25 ms every 10 ms, as transformers' feature extractors give.
///
/// It is made of tensor ops, so it batches, differentiates and compiles for any length.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let features = LogMel::whisper(80).forward(&Tensor::zeros([1, 16_000], DType::F32));
/// assert_eq!(features.shape()?, [1, 100, 80]);
/// assert_eq!(features.max(..).item::<f32>()?, -1.5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LogMel {
    style: Style,
    stft: Stft,
    filters: Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Whisper,
    Nemo,
    Phi4,
}

impl LogMel {
    /// The rate of the samples that it takes, in hertz.
    pub const SAMPLE_RATE: u32 = 16_000;

    /// Whisper's features, in 80 bands or for its third version 128. `n` samples, more than 200, give `n / 160`
    /// frames. Whisper itself takes clips that are padded with zeros to 30 seconds.
    pub fn whisper(bands: usize) -> LogMel {
        let stft = Stft::new(&raised_cosine(0.5, WINDOW).cast(DType::F32), WINDOW, HOP);
        LogMel { style: Style::Whisper, stft, filters: filters::slaney(WINDOW / 2 + 1, bands, NYQUIST) }
    }

    /// NeMo's features, as Parakeet takes them, with each band normalised over the clip. `n` samples give `n / 160`
    /// frames: transformers adds one more, which it zeroes and masks.
    pub fn nemo(bands: usize) -> LogMel {
        let stft = Stft::new(&raised_cosine(0.5, WINDOW - 1).cast(DType::F32), 512, HOP);
        LogMel { style: Style::Nemo, stft, filters: filters::slaney(257, bands, NYQUIST) }
    }

    /// Phi-4-multimodal's features, in 80 bands. `n` samples, at least 400, give `(n - 400) / 160 + 1` frames.
    pub fn phi4() -> LogMel {
        // Its floor is 150 dB below a loud frame's peak, which takes a transform in `f64`.
        let stft = Stft::new(&(raised_cosine(0.54, WINDOW - 1) * 32_768), 512, HOP).emphasising(PREEMPHASIS);
        LogMel { style: Style::Phi4, stft, filters: filters::kaldi(257, 80, NYQUIST, 7690.0) }
    }

    /// Maps float `[batch, samples]` to `f32` `[batch, frames, bands]`.
    #[track_caller]
    pub fn forward(&self, samples: &Tensor) -> Tensor {
        op("log_mel", || {
            self.check(samples)?;
            Ok(self.scaled(&self.energies(samples, None), None))
        })
    }

    /// Like [`forward`](LogMel::forward), for clips whose integer `lengths`, `[batch]`, are followed by padding.
    ///
    /// Each clip has the frames that it has alone, and then zeros. The second result, `[batch, frames]`, is true
    /// for the former.
    #[track_caller]
    pub fn forward_ragged(&self, samples: &Tensor, lengths: &Tensor) -> (Tensor, Tensor) {
        let column = lengths.cast(DType::I64).unsqueeze(-1);
        let mask = op("log_mel", || {
            self.check(samples)?;
            let (given, batch) = (sizes(lengths)?, [samples.dim(0)]);
            ensure!(are_equal(&given, &batch)?, Shape, "the lengths are {given:?}, not {batch:?}");
            ensure!(
                lengths.dtype().is_integer(),
                DType,
                "the lengths must be integers, not {}",
                lengths.dtype()
            );
            let span = if self.style == Style::Phi4 { WINDOW } else { HOP };
            let frames = (samples.dim(1) - span) / HOP + 1;
            Ok((Tensor::arange(frames) * HOP + span).le(&column))
        });
        let features = op("log_mel", || {
            mask.check()?;
            let (energies, mask) = (self.energies(samples, Some(&column)), mask.unsqueeze(-1));
            Ok(mask.select(self.scaled(&mask.select(energies, 0), Some(&mask)), 0))
        });
        (features, mask)
    }

    fn check(&self, samples: &Tensor) -> Result<()> {
        let shape = sizes(samples)?;
        ensure!(shape.len() == 2, Shape, "the input {shape:?} isn't [batch, samples]");
        ensure!(samples.dtype().is_float(), DType, "the samples must be floats, not {}", samples.dtype());
        let fewest = match self.style {
            Style::Whisper => BEFORE + 1,
            Style::Nemo => HOP,
            Style::Phi4 => WINDOW,
        };
        // Reading only whether there are enough leaves a shapeless trace good for all the lengths that are.
        let is_short = (Dim::from(fewest) - shape[1]).max(0).min(1).get()? == 1;
        ensure!(!is_short, Shape, "{} samples are too few: it needs {fewest}", shape[1]);
        Ok(())
    }

    /// The power in each band. `lengths` is `[batch, 1]`.
    fn energies(&self, samples: &Tensor, lengths: Option<&Tensor>) -> Tensor {
        let (x, count) = (samples.cast(DType::F32), samples.dim(1));
        let inside = |x: Tensor| match lengths {
            Some(lengths) => Tensor::arange(count).lt(lengths).select(x, 0),
            None => x,
        };
        let padded = match (self.style, lengths) {
            (Style::Whisper, None) => {
                let (head, tail) = (x.narrow(1, 1, BEFORE), x.narrow(1, count - (AFTER + 1), AFTER));
                Tensor::concat(&[head.flip(1), x, tail.flip(1)], 1)
            }
            (Style::Whisper, Some(lengths)) => {
                let places = (Tensor::arange(count + (BEFORE + AFTER)) - BEFORE).abs();
                let mirrored = places.minimum((lengths.minimum(count) - 1) * 2 - &places).maximum(0);
                inside(x).take_along_axis(&mirrored, 1)
            }
            (Style::Nemo, _) => {
                let previous = x.pad(&[(1, 0)], 0).narrow(1, 0, count);
                inside(x - previous * PREEMPHASIS).pad(&[(BEFORE, AFTER)], 0)
            }
            (Style::Phi4, _) => inside(x),
        };
        self.stft.power(&padded).cast(DType::F32).matmul(&self.filters)
    }

    /// The logarithms of `energies`, which are zero where the `[batch, frames, 1]` mask is false.
    fn scaled(&self, energies: &Tensor, mask: Option<&Tensor>) -> Tensor {
        match self.style {
            Style::Whisper => {
                let levels = energies.maximum(1e-10).log10();
                (levels.maximum(levels.max(keep([1, 2])) - 8) + 4) / 4
            }
            Style::Nemo => standardised(&(energies + 2f64.powi(-24)).log(), mask),
            Style::Phi4 => energies.maximum(1).log(),
        }
    }
}

/// Gives each band a mean of 0 and a deviation of 1 over the frames in `mask`.
fn standardised(levels: &Tensor, mask: Option<&Tensor>) -> Tensor {
    let kept = |x: Tensor| mask.iter().fold(x, |x, mask| mask.select(x, 0));
    let count = kept(levels.narrow(2, 0, 1).ones_like()).sum(keep(1));
    // Measured from the first frame, a band that never changes is exactly zero and not amplified rounding.
    let levels = kept(levels - levels.narrow(1, 0, 1));
    let centred = kept(&levels - levels.sum(keep(1)) / count.maximum(1));
    let variance = centred.square().sum(keep(1)) / (count - 1).maximum(1);
    // The floor keeps the derivative of such a band finite.
    centred / (variance.maximum(1e-20).sqrt() + 1e-5)
}

/// Hann's `f64` window for a `mean` of 0.5, and Hamming's for 0.54.
fn raised_cosine(mean: f64, period: usize) -> Tensor {
    mean - (Tensor::arange(WINDOW).cast(DType::F64) * (TAU / period as f64)).cos() * (1.0 - mean)
}
