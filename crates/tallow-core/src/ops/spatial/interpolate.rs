//! Resizing, one axis at a time.

use std::ops::Range;

use crate::error::ensure;
use crate::shape::shape_of;
use crate::tensor::op;
use crate::{DType, Dim, IntoShape, Result, Tensor};

/// How [`Tensor::interpolate`] fills in values. The modes are PyTorch's.
///
/// With `align_corners`, the first and last elements of the input and the result coincide. Without, their
/// outer edges do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element under each result's first edge.
    Nearest,
    /// The element under each result's centre.
    NearestExact,
    /// Linear, bilinear or trilinear.
    Linear {
        /// Whether the corner elements' centres coincide.
        align_corners: bool,
    },
    /// Cubic convolution with a coefficient of -0.75.
    Cubic {
        /// Whether the corner elements' centres coincide.
        align_corners: bool,
    },
}

impl Tensor {
    /// Resizes the last axes, as many as `size` has.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let y = Tensor::new([0.0f32, 4.0]).interpolate([3], Interpolation::Linear { align_corners: true });
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, 2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn interpolate(&self, size: impl IntoShape, mode: Interpolation) -> Tensor {
        op("interpolate", || {
            let size = shape_of(size)?;
            size.validate()?;
            self.resized(size.len(), mode, |axis, _| Ok((size[axis], None)))
        })
    }

    /// Resizes the last axes by a factor for each, rounding the sizes down. Positions follow from the
    /// factors, not from the rounded sizes, as with PyTorch's `scale_factor`.
    #[track_caller]
    pub fn interpolate_by(&self, factors: &[f64], mode: Interpolation) -> Tensor {
        op("interpolate_by", || {
            let are_sound = factors.iter().all(|factor| factor.is_finite() && *factor > 0.0);
            ensure!(are_sound, InvalidInput, "the factors {factors:?} must be positive");
            self.resized(factors.len(), mode, |axis, input| {
                let factor = factors[axis];
                // A whole factor leaves a named size a name.
                let size = match factor.fract() == 0.0 {
                    true => input * factor as i64,
                    false => Dim::from((input.get()? as f64 * factor) as i64),
                };
                Ok((size.checked()?, Some(factor)))
            })
        })
    }

    /// `target` gives the new size and any factor, from an axis's number among the resized ones and its size.
    fn resized(
        &self,
        axes: usize,
        mode: Interpolation,
        target: impl Fn(usize, Dim) -> Result<(Dim, Option<f64>)>,
    ) -> Result<Tensor> {
        let shape = self.sizes()?;
        ensure!(axes <= shape.len(), Shape, "{shape} doesn't have {axes} axes to resize");
        let only_picks = matches!(mode, Interpolation::Nearest | Interpolation::NearestExact);
        let dtype = if only_picks { self.dtype() } else { self.dtype().or_f32() };
        let mut x = if only_picks { self.clone() } else { self.cast(dtype.widened()) };
        // The last axis is the slowest to gather along, so it goes first, before the others grow.
        for (number, axis) in (shape.len() - axes..shape.len()).enumerate().rev() {
            ensure!(!shape[axis].is_below(Dim::ONE)?, Shape, "axis {axis} of {shape} is empty");
            let (size, factor) = target(number, shape[axis])?;
            x = x.resized_along(axis, size, factor, mode)?;
        }
        Ok(x.cast(dtype))
    }

    fn resized_along(
        &self,
        axis: usize,
        size: Dim,
        factor: Option<f64>,
        mode: Interpolation,
    ) -> Result<Tensor> {
        // Positions round as PyTorch's do, so that the same elements are picked.
        let (input, dtype) =
            (self.dim(axis), if self.dtype() == DType::F64 { DType::F64 } else { DType::F32 });
        let ratio = |from: Dim, to: Dim| Tensor::full((), from, dtype) / to.max(1);
        let step = factor.map_or_else(|| ratio(input, size), |factor| Tensor::full((), 1.0 / factor, dtype));
        let outputs = Tensor::arange(size).cast(dtype);
        let centres = |align_corners: bool| match align_corners {
            true => &outputs * ratio(input - 1, size - 1),
            false => (&outputs + 0.5) * &step - 0.5,
        };
        let pick = |positions: &Tensor| self.take(&positions.cast(DType::I64).clip(0, input - 1), axis);
        let (positions, taps, weight): (_, Range<i32>, fn(Tensor) -> Tensor) = match mode {
            Interpolation::Nearest => return Ok(pick(&(&outputs * &step))),
            Interpolation::NearestExact => return Ok(pick(&((&outputs + 0.5) * &step))),
            Interpolation::Linear { align_corners } => {
                (centres(align_corners).maximum(0), 0..2, |away| 1 - away)
            }
            Interpolation::Cubic { align_corners } => (centres(align_corners), -1..3, cubic_weight),
        };
        let below = positions.floor();
        let term = |tap: i32| -> Result<Tensor> {
            let weights = weight((&positions - &below - tap).abs()).along(axis, self.rank())?;
            Ok(pick(&(&below + tap)) * weights)
        };
        (taps.start + 1..taps.end).try_fold(term(taps.start)?, |sum, tap| Ok(sum + term(tap)?))
    }
}

/// Keys' kernel at distances up to 2.
fn cubic_weight(distance: Tensor) -> Tensor {
    const A: f64 = -0.75;
    let near = (&distance * (A + 2.0) - (A + 3.0)) * distance.square() + 1;
    let far = (((&distance - 5) * &distance + 8) * &distance - 4) * A;
    distance.le(1).select(near, far)
}
