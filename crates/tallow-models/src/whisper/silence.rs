//! Telling from the samples alone that nobody speaks. Whisper invents text for silence, and is often sure of it.

use tallow_core::{Result, Tensor};

/// Loudness is measured over this many samples, which is 50 ms.
const BLOCK: usize = 800;
/// A power of -80 dB, which is three steps of a 16-bit sample.
const SILENT: f32 = 1e-8;
/// Syllables that can be made out raise the power above its usual level by more than this factor.
const STEADY: f32 = 2.0;

/// The power of each block of a window, from about 0.5 to 2.5 kHz, where voices are.
pub(super) struct Loudness(Vec<f32>);

impl Loudness {
    pub fn of(samples: &[f32]) -> Result<Self> {
        let count = samples.len() / BLOCK;
        let blocks = Tensor::from_slice(&samples[..count * BLOCK], [count, BLOCK / 4, 4]);
        // Means of four leave out hiss, and their differences leave out rumble.
        let means = blocks.mean(2);
        let [earlier, later] = [0, 1].map(|start| means.narrow(1, start, BLOCK / 4 - 1));
        Ok(Self((later - earlier).square().mean(1).to_vec()?))
    }

    /// How many samples at the start are silent, or `None` if all are.
    pub fn silent_start(&self) -> Option<usize> {
        self.0.iter().position(|&power| power > SILENT).map(|blocks| blocks * BLOCK)
    }

    /// Whether it is as even as a hiss or a hum.
    pub fn is_steady(&self) -> bool {
        let mut powers: Vec<f32> = self.0.iter().copied().filter(|&power| power > SILENT).collect();
        powers.sort_by(f32::total_cmp);
        powers.last().is_none_or(|&loudest| loudest < STEADY * powers[powers.len() / 2])
    }
}
