//! The discrete Fourier transform.

use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftDirection, FftPlanner};

/// A plan for transforms of one length, which threads can share.
pub struct Fourier(Arc<dyn Fft<f32>>);

impl Fourier {
    /// Plans the forward transform or the inverse one. Neither divides by the length.
    pub fn new(length: usize, inverse: bool) -> Fourier {
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        Fourier(FftPlanner::new().plan_fft(length, direction))
    }

    /// Transforms one or more whole rows in place.
    pub fn apply(&self, rows: &mut [Complex32]) {
        self.0.process(rows);
    }
}
