//! The lengths of vectors and matrices. Integers and complex numbers give `f32`.

use crate::error::ensure;
use crate::tensor::op;
use crate::{Axes, Result, Tensor};

/// Which norm [`matrix_norm`](Tensor::matrix_norm) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The Euclidean length of all the elements.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// The largest singular value.
    Spectral,
    /// The largest sum of a column's magnitudes.
    One,
    /// The largest sum of a row's magnitudes.
    Infinity,
}

impl Tensor {
    /// Runs `measure` on the magnitudes, in at least single precision.
    fn measured(&self, measure: impl FnOnce(Tensor) -> Tensor) -> Result<Tensor> {
        let magnitudes = self.cast(self.spec()?.dtype.or_f32()).abs();
        Ok(measure(magnitudes.cast(magnitudes.dtype().widened())).cast(magnitudes.dtype()))
    }

    /// The Euclidean length over some axes. Its derivative at zero is zero.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::new([3.0f32, 4.0]).norm(..).item::<f32>()?, 5.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn norm(&self, axes: impl Axes) -> Tensor {
        op("norm", || {
            // Squaring `abs` would lose the second derivative at an element that is zero.
            let dtype = self.real().dtype().or_f32();
            let x = self.cast(self.dtype().or_f32().widened());
            Ok((&x * x.conj()).real().sum(axes).sqrt_flat_at_zero().cast(dtype))
        })
    }

    /// `sum(|x|^order)^(1 / order)` over some axes. An order of 0 counts the elements that aren't zero, and
    /// the infinities give the largest and the smallest magnitude.
    #[track_caller]
    pub fn vector_norm(&self, order: f64, axes: impl Axes) -> Tensor {
        op("vector_norm", || {
            ensure!(!order.is_nan(), InvalidInput, "the order is NaN");
            self.measured(|magnitudes| match order {
                2.0 => self.norm(axes),
                1.0 => magnitudes.sum(axes),
                0.0 => magnitudes.count_nonzero(axes),
                f64::INFINITY => magnitudes.max(axes),
                f64::NEG_INFINITY => magnitudes.min(axes),
                _ => {
                    let is_zero = magnitudes.eq(0) & (order > 0.0);
                    let total = is_zero.select(0, is_zero.select(1, magnitudes).pow(order)).sum(axes);
                    let is_flat = total.eq(0) & (order > 0.0);
                    is_flat.select(0, is_flat.select(1, total).pow(1.0 / order))
                }
            })
        })
    }

    /// A norm of each matrix in the last two axes.
    #[track_caller]
    pub fn matrix_norm(&self, norm: MatrixNorm) -> Tensor {
        op("matrix_norm", || {
            self.matrix_sizes()?;
            match norm {
                MatrixNorm::Frobenius => Ok(self.norm([-2, -1])),
                MatrixNorm::Nuclear => Ok(self.svdvals().sum(-1)),
                MatrixNorm::Spectral => Ok(self.svdvals().max(-1)),
                MatrixNorm::One => self.measured(|magnitudes| magnitudes.sum(-2).max(-1)),
                MatrixNorm::Infinity => self.measured(|magnitudes| magnitudes.sum(-1).max(-1)),
            }
        })
    }
}
