//! The discrete Fourier transform, by `rustfft`.

use std::cell::RefCell;
use std::sync::Arc;

use num_complex::Complex32;
use rustfft::{Fft, FftDirection, FftPlanner};
use tallow_kernels::with_scratch;

/// How many plans a thread keeps. `rustfft`'s planner would keep one for every length that it has met.
const MOST_PLANS: usize = 32;

thread_local! {
    /// The one used last comes last.
    static PLANS: RefCell<Vec<Arc<dyn Fft<f32>>>> = const { RefCell::new(Vec::new()) };
}

/// A plan for transforms of one length, which threads can share.
pub struct Fourier(Arc<dyn Fft<f32>>);

impl Fourier {
    /// The plan of the forward transform or the inverse one. Neither divides by the length.
    pub fn new(length: usize, inverse: bool) -> Fourier {
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        PLANS.with_borrow_mut(|plans| {
            let plan =
                match plans.iter().position(|plan| (plan.len(), plan.fft_direction()) == (length, direction))
                {
                    Some(index) => plans.remove(index),
                    None => FftPlanner::new().plan_fft(length, direction),
                };
            if plans.len() == MOST_PLANS {
                plans.remove(0);
            }
            plans.push(plan.clone());
            Fourier(plan)
        })
    }

    /// Transforms one or more whole rows in place.
    pub fn apply(&self, rows: &mut [Complex32]) {
        with_scratch(self.0.get_inplace_scratch_len(), |scratch| self.0.process_with_scratch(rows, scratch));
    }
}
