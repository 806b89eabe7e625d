//! Running totals and differences. For totals from the end, [`flip`](Tensor::flip) before and after: it is free.

use crate::primitive::Scan;
use crate::tensor::op;
use crate::{Axis, DType, Result, Tensor};

impl Tensor {
    fn scan(&self, scan: Scan, axis: usize) -> Result<Tensor> {
        if self.dtype().is_complex() && scan == Scan::Sum {
            return Ok(self.to_parts().scan(scan, axis)?.as_complex());
        }
        Ok(Tensor::apply(scan, &[&self.transpose(axis, -1)])?.transpose(axis, -1))
    }

    /// The running sum along an axis, with the dtypes of [`sum`](Tensor::sum).
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::new([1, 2, 3]).cumsum(0).to_vec::<i64>()?, [1, 3, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cumsum(&self, axis: impl Axis) -> Tensor {
        op("cumsum", || self.for_accumulating().scan(Scan::Sum, self.axis(axis)?))
    }

    /// The running product along an axis, with the dtypes of [`sum`](Tensor::sum).
    #[track_caller]
    pub fn cumprod(&self, axis: impl Axis) -> Tensor {
        op("cumprod", || self.for_accumulating().scan(Scan::Prod, self.axis(axis)?))
    }

    /// The largest element so far along an axis, or NaN once there is one.
    #[track_caller]
    pub fn cummax(&self, axis: impl Axis) -> Tensor {
        op("cummax", || self.scan(Scan::Max, self.axis(axis)?))
    }

    /// The smallest element so far along an axis, or NaN once there is one.
    #[track_caller]
    pub fn cummin(&self, axis: impl Axis) -> Tensor {
        op("cummin", || self.scan(Scan::Min, self.axis(axis)?))
    }

    /// `log(cumsum(exp(x)))`, without overflow.
    #[track_caller]
    pub fn logcumsumexp(&self, axis: impl Axis) -> Tensor {
        op("logcumsumexp", || self.cast(self.dtype().or_f32()).scan(Scan::LogSumExp, self.axis(axis)?))
    }

    /// Each element less the one before it along an axis, done `times` over. Booleans give whether they differ.
    #[track_caller]
    pub fn diff(&self, times: usize, axis: impl Axis) -> Tensor {
        op("diff", || {
            let (mut x, axis) = (self.clone(), self.axis(axis)?);
            for _ in 0..times {
                if x.dim(axis).equals(0.into())? {
                    break;
                }
                let (earlier, later) =
                    (x.narrow(axis, 0, x.dim(axis) - 1), x.narrow(axis, 1, x.dim(axis) - 1));
                x = if x.dtype() == DType::Bool { later ^ earlier } else { later - earlier };
            }
            Ok(x)
        })
    }
}
