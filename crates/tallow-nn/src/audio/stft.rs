//! The short-time Fourier transform.

use std::f64::consts::TAU;

use tallow_core::internal::op;
use tallow_core::{DType, Tensor};

use crate::checks::{ensure, sizes};

/// The spectra of overlapping frames of a signal.
///
/// Frames lie wholly inside the signal. To centre them as `torch.stft` does by default, pad it first by half a
/// window at each end. The transform is one matrix product, which suits windows of up to a few thousand samples.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let stft = Stft::new(&Tensor::ones([4], DType::F32), 4, 2);
/// let power = stft.power(&Tensor::new([1.0f32, 0.0, -1.0, 0.0, 1.0, 0.0]));
/// assert_eq!(power.shape()?, [2, 3]);
/// assert_eq!(power.argmax(-1).to_vec::<i64>()?, [1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stft {
    /// `[window, 2 * bins]`: the window times each frequency's cosine, and then times its negated sine.
    basis: Tensor,
    hop: usize,
}

impl Stft {
    /// Takes a frame every `hop` samples, multiplies it by the `[length]` `window`, and pads its end with zeros to
    /// `fft_size`. It computes in the window's float dtype.
    #[track_caller]
    pub fn new(window: &Tensor, fft_size: usize, hop: usize) -> Stft {
        let basis = op("stft", || {
            let shape = window.shape()?;
            let fits = matches!(shape[..], [length] if (1..=fft_size).contains(&length));
            ensure!(fits, Shape, "the window {shape:?} isn't a vector of 1 to {fft_size} samples");
            ensure!(window.dtype().is_float(), DType, "the window must be float, not {}", window.dtype());
            ensure!(hop > 0, InvalidInput, "the hop is zero");
            let turn = Tensor::arange(fft_size).cast(DType::F64) * (TAU / fft_size as f64);
            let places = Tensor::arange(shape[0]).unsqueeze(1) * Tensor::arange(fft_size / 2 + 1) % fft_size;
            let waves = Tensor::concat(&[turn.cos(), -turn.sin()].map(|wave| wave.take(&places, 0)), 1);
            Ok((waves * window.unsqueeze(1)).cast(window.dtype()))
        });
        Stft { basis, hop }
    }

    /// Maps `[.., samples]` to `c64` `[.., frames, fft_size / 2 + 1]`.
    #[track_caller]
    pub fn forward(&self, samples: &Tensor) -> Tensor {
        op("stft", || {
            let [real, imaginary] = self.parts(samples).cast(DType::F32).chunk(-1);
            Ok(Tensor::complex(&real, &imaginary))
        })
    }

    /// The squared magnitudes of [`forward`](Stft::forward), in the window's dtype.
    #[track_caller]
    pub fn power(&self, samples: &Tensor) -> Tensor {
        op("stft", || {
            let [real, imaginary] = self.parts(samples).chunk(-1);
            Ok(real.square() + imaginary.square())
        })
    }

    /// The transform of frames in which each sample first loses `share` of the one before, and the first of itself.
    pub(super) fn emphasising(self, share: f64) -> Stft {
        let later = self.basis.narrow(0, 1, self.basis.dim(0) - 1).pad(&[(0, 1), (0, 0)], 0);
        let is_first = Tensor::arange(self.basis.dim(0)).eq(0).unsqueeze(1);
        let lost = later + is_first.select(&self.basis, 0);
        Stft { basis: self.basis - lost * share, ..self }
    }

    fn parts(&self, samples: &Tensor) -> Tensor {
        op("stft", || {
            let length = sizes(&self.basis)?[0];
            samples.check()?;
            ensure!(samples.dtype().is_float(), DType, "the samples must be floats, not {}", samples.dtype());
            Ok(samples.cast(self.basis.dtype()).unfold(-1, length, self.hop).matmul(&self.basis))
        })
    }
}
