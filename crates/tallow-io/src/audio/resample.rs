//! Band-limited resampling of a stream, with the filter's delay taken out.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Async, FixedAsync, Resampler as _, SincInterpolationParameters, SincInterpolationType, WindowFunction,
};
use tallow_core::{Error, Result};

use super::{BLOCK, unsupported};

/// The filter's length in samples of the lower rate. It is flat to 85% of that rate's band.
const TAPS: usize = 128;
/// How many phases of the filter are tabulated for each sample of the lower rate. Times are exact to one.
const PHASES: usize = 256;

pub(super) struct Resampler {
    filter: Async<f32>,
    input_rate: u32,
    output_rate: u32,
    waiting: Vec<f32>,
    /// How many of the filter's next samples lie before the recording's start.
    early: usize,
    taken: u64,
    given: u64,
}

impl Resampler {
    pub fn new(input_rate: u32, output_rate: u32) -> Result<Self> {
        let (from, to) = (u64::from(input_rate), u64::from(output_rate));
        let stretch = from.div_ceil(to) as usize;
        let parameters = SincInterpolationParameters::new(TAPS * stretch, WindowFunction::BlackmanHarris2)
            .oversampling_factor(PHASES.div_ceil(stretch).max(2))
            .interpolation(SincInterpolationType::Linear);
        let filter = Async::new_sinc(to as f64 / from as f64, 1.0, &parameters, BLOCK, 1, FixedAsync::Input);
        // Silence in front makes the delay a whole number of output samples.
        let half = (TAPS * stretch / 2) as u64;
        let delay = (half..half + from).find(|delay| (delay * to).is_multiple_of(from)).unwrap_or(half);
        Ok(Self {
            filter: filter.map_err(failed)?,
            input_rate,
            output_rate,
            waiting: vec![0.0; (delay - half) as usize],
            early: (delay * to / from - 1) as usize,
            taken: 0,
            given: 0,
        })
    }

    pub fn input_rate(&self) -> u32 {
        self.input_rate
    }

    /// Takes more samples, and gives those that are now complete.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<f32>> {
        self.taken += samples.len() as u64;
        self.filtered(samples)
    }

    /// The last samples, which make the output as long as the input.
    pub fn finish(mut self) -> Result<Vec<f32>> {
        let total = (self.taken * u64::from(self.output_rate)).div_ceil(u64::from(self.input_rate));
        let (missing, mut rest) = (total.saturating_sub(self.given) as usize, Vec::new());
        while rest.len() < missing {
            rest.extend(self.filtered(&[0.0; BLOCK])?);
        }
        rest.truncate(missing);
        Ok(rest)
    }

    fn filtered(&mut self, samples: &[f32]) -> Result<Vec<f32>> {
        self.waiting.extend_from_slice(samples);
        let ((blocks, rest), mut output) = (self.waiting.as_chunks::<BLOCK>(), Vec::new());
        for block in blocks {
            let block = InterleavedSlice::new(&block[..], 1, BLOCK).map_err(failed)?;
            output.extend(self.filter.process(&block, None).map_err(failed)?.take_data());
        }
        self.waiting = rest.to_vec();
        let early = self.early.min(output.len());
        output.drain(..early);
        self.early -= early;
        self.given += output.len() as u64;
        Ok(output)
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    unsupported(format!("it can't be resampled: {cause}"))
}
