//! Reductions. Each takes [`Axes`]: an axis, several, or `..` for all, wrapped in [`keep`] to keep them.

use crate::axes::axes_of;
use crate::error::ensure;
use crate::primitive::{Reduce, Reduction, product_by_halves};
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{Axes, DType, Dim, Result, Tensor, keep};

impl Tensor {
    pub(crate) fn reduce(&self, reduction: Reduction, axes: &impl Axes) -> Result<Tensor> {
        let mut positions = axes_of(axes, self.sizes()?.len())?;
        positions.sort_unstable();
        let apply = |x: &Tensor| Tensor::apply(Reduce { reduction, axes: positions.clone() }, &[x]);
        let reduced = match (self.dtype(), reduction) {
            (DType::C64, Reduction::Sum) => apply(&self.to_parts())?.as_complex(),
            (DType::C64, Reduction::Prod) => positions.iter().try_fold(self.clone(), product_by_halves)?,
            _ => apply(self)?,
        };
        Ok(if axes.is_kept(Sealed) { reduced } else { reduced.squeeze(&positions[..]) })
    }

    /// How many elements a reduction over `axes` folds into each result.
    fn count_over(&self, axes: &impl Axes) -> Result<Dim> {
        let shape = self.sizes()?;
        Ok(axes_of(axes, shape.len())?.iter().map(|&axis| shape[axis]).product())
    }

    fn reduce_some(&self, reduction: Reduction, axes: &impl Axes) -> Result<Tensor> {
        let is_empty = self.count_over(axes)?.equals(Dim::ZERO)?;
        ensure!(!is_empty, Shape, "the reduced axes of {} have no elements", self.sizes()?);
        self.reduce(reduction, axes)
    }

    /// Integers and booleans as `i64`, so that their sums and products don't wrap early.
    pub(super) fn for_accumulating(&self) -> Tensor {
        if self.dtype().is_differentiable() || self.dtype() == DType::U64 {
            self.clone()
        } else {
            self.cast(DType::I64)
        }
    }

    /// The sum. Half types accumulate in `f32`; booleans and all integers but `u64` give `i64`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::arange(6).reshape([2, 3]);
    /// assert_eq!(x.sum(0).to_vec::<i64>()?, [3, 5, 7]);
    /// assert_eq!(x.sum(..).item::<i64>()?, 15);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Tensor {
        op("sum", || self.for_accumulating().reduce(Reduction::Sum, &axes))
    }

    /// The product, with the dtypes of [`sum`](Tensor::sum).
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Tensor {
        op("prod", || self.for_accumulating().reduce(Reduction::Prod, &axes))
    }

    /// The largest element, or NaN if there is one.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Tensor {
        op("max", || self.reduce_some(Reduction::Max, &axes))
    }

    /// The smallest element, or NaN if there is one.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Tensor {
        op("min", || self.reduce_some(Reduction::Min, &axes))
    }

    /// The `i64` position of the first NaN, or else of the first largest element. Several axes count as
    /// one, flattened.
    #[track_caller]
    pub fn argmax(&self, axes: impl Axes) -> Tensor {
        op("argmax", || self.reduce_some(Reduction::ArgMax, &axes))
    }

    /// Like [`argmax`](Tensor::argmax), for the smallest element.
    #[track_caller]
    pub fn argmin(&self, axes: impl Axes) -> Tensor {
        op("argmin", || self.reduce_some(Reduction::ArgMin, &axes))
    }

    /// Whether any element is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Tensor {
        op("any", || self.cast(DType::Bool).reduce(Reduction::Max, &axes))
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Tensor {
        op("all", || self.cast(DType::Bool).reduce(Reduction::Min, &axes))
    }

    /// How many elements are not zero, as `i64`.
    #[track_caller]
    pub fn count_nonzero(&self, axes: impl Axes) -> Tensor {
        op("count_nonzero", || Ok(self.cast(DType::Bool).sum(axes)))
    }

    /// The mean. Integers give `f32`, and no elements give NaN.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Tensor {
        self.in_full_precision("mean", |x| {
            let count = x.count_over(&axes).unwrap_or_else(Dim::failed);
            x.sum(axes) / count
        })
    }

    /// The variance, divided by the count less `correction`: 0 is NumPy's default, and 1 is PyTorch's.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, correction: usize) -> Tensor {
        let of_real = |x: &Tensor| {
            x.in_full_precision("var", |x| {
                let count = x.count_over(&axes).unwrap_or_else(Dim::failed);
                (x - x.mean(keep(&axes))).square().sum(&axes) / (count - correction).max(0)
            })
        };
        op("var", || {
            Ok(if self.dtype().is_complex() {
                of_real(&self.real()) + of_real(&self.imag())
            } else {
                of_real(self)
            })
        })
    }

    /// The square root of [`var`](Tensor::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes, correction: usize) -> Tensor {
        let dtype = self.real().dtype().or_f32();
        op("std", || {
            Ok(self
                .cast(self.dtype().or_f32().widened())
                .var(axes, correction)
                .sqrt_flat_at_zero()
                .cast(dtype))
        })
    }

    /// `log(sum(exp(x)))`, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Axes) -> Tensor {
        self.in_full_precision("logsumexp", |x| {
            let largest = x.stop_gradient().reduce(Reduction::Max, &keep(&axes)).unwrap_or_else(Tensor::from);
            let shift = largest.isfinite().select(&largest, 0);
            let log = (x - &shift).exp().sum(&axes).log();
            shift.reshape(log.all_dims()) + log
        })
    }
}
