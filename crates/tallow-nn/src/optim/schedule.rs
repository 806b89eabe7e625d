//! Learning rates as functions of the step.

use std::f64::consts::PI;

use tallow_core::{DType, Tensor, Tree};

use super::invalid;

/// A learning rate for every step, counting from 0. A number or a scalar tensor converts to a constant one.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::optim::Schedule;
/// let warm_then_cosine = Schedule::linear(0.0, 1.0, 2).then(2, Schedule::cosine_decay(1.0, 0.0, 2));
/// let rates = warm_then_cosine.at(&Tensor::arange(6));
/// assert!((rates - Tensor::new([0.0f32, 0.5, 1.0, 0.5, 0.0, 0.0])).abs().max(..).item::<f32>()? < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Schedule(Kind);

#[derive(Tree, Clone, Debug)]
enum Kind {
    /// A tensor, so that a compiled step can be given another rate without a new trace.
    Constant(Tensor),
    Curve(#[tree(static)] Curve),
    Joined {
        before: Box<Kind>,
        #[tree(static)]
        boundary: u64,
        after: Box<Kind>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Curve {
    Linear { start: f64, end: f64, steps: u64 },
    Cosine { start: f64, end: f64, steps: u64 },
    Stairs { start: f64, factor: f64, every: u64 },
}

impl Schedule {
    /// A straight line from `start` to `end` over `steps`, and `end` from then on.
    pub fn linear(start: f64, end: f64, steps: u64) -> Schedule {
        Schedule::curve(Curve::Linear { start, end, steps }, [start, end], steps)
    }

    /// Half a cosine wave from `start` to `end` over `steps`, and `end` from then on.
    pub fn cosine_decay(start: f64, end: f64, steps: u64) -> Schedule {
        Schedule::curve(Curve::Cosine { start, end, steps }, [start, end], steps)
    }

    /// `start`, multiplied by `factor` at every step.
    pub fn exponential_decay(start: f64, factor: f64) -> Schedule {
        Schedule::step_decay(start, factor, 1)
    }

    /// `start`, multiplied by `factor` once in `every` steps.
    pub fn step_decay(start: f64, factor: f64, every: u64) -> Schedule {
        Schedule::curve(Curve::Stairs { start, factor, every }, [start, factor], every)
    }

    /// This schedule before step `boundary`, and from there `next`, which starts at its own step 0.
    pub fn then(self, boundary: u64, next: impl Into<Schedule>) -> Schedule {
        Schedule(Kind::Joined { before: Box::new(self.0), boundary, after: Box::new(next.into().0) })
    }

    /// The `f32` rate at each of these integer steps.
    pub fn at(&self, step: &Tensor) -> Tensor {
        self.0.at(step)
    }

    fn curve(curve: Curve, numbers: [f64; 2], steps: u64) -> Schedule {
        Schedule(if steps == 0 {
            Kind::Constant(invalid(format!("the schedule {curve:?} needs at least one step")))
        } else if !numbers.into_iter().all(is_rate) {
            Kind::Constant(invalid(format!(
                "the schedule {curve:?} has a number that is negative or not finite"
            )))
        } else {
            Kind::Curve(curve)
        })
    }
}

impl Kind {
    fn at(&self, step: &Tensor) -> Tensor {
        let progress = |steps: u64| step.minimum(steps).cast(DType::F32) / steps;
        let between = |start: f64, end: f64, share: Tensor| (1 - &share) * start + share * end;
        match *self {
            Kind::Constant(ref rate) => rate.broadcast_to(step.all_dims()),
            Kind::Curve(Curve::Linear { start, end, steps }) => between(start, end, progress(steps)),
            Kind::Curve(Curve::Cosine { start, end, steps }) => {
                between(start, end, (1 - (progress(steps) * PI).cos()) / 2)
            }
            Kind::Curve(Curve::Stairs { start, factor, every }) => {
                // The logarithm keeps the digits of a factor such as 0.99999, which an f32 would round away.
                let exponent = factor.ln().max(f32::MIN.into());
                (step.floor_divide(every).cast(DType::F32) * exponent).exp() * start
            }
            Kind::Joined { ref before, boundary, ref after } => {
                step.lt(boundary).select(before.at(step), after.at(&(step - boundary)))
            }
        }
    }
}

fn is_rate(number: f64) -> bool {
    number.is_finite() && number >= 0.0
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Schedule {
        match is_rate(rate) {
            true => Tensor::new(rate as f32).into(),
            false => invalid(format!("the learning rate {rate} is negative or not finite")).into(),
        }
    }
}

impl From<Tensor> for Schedule {
    fn from(rate: Tensor) -> Schedule {
        Schedule(Kind::Constant(rate.cast(DType::F32)))
    }
}
