//! Comparisons, tests and selection.

use super::math::binary_ops;
use super::operand::{Operand, Term, binary, common_shape};
use crate::Tensor;
use crate::primitive::{Binary, Select};
use crate::sealed::Sealed;
use crate::tensor::op;

binary_ops! {
    /// Elementwise `==`.
    eq: Eq,
    /// Elementwise `!=`.
    ne: Ne,
    /// Elementwise `<`.
    lt: Lt,
    /// Elementwise `<=`.
    le: Le,
}

impl Tensor {
    /// Elementwise `>`.
    #[track_caller]
    pub fn gt(&self, other: impl Operand) -> Tensor {
        op("gt", || binary(Binary::Lt, other.term(Sealed), Term::Tensor(self)))
    }

    /// Elementwise `>=`.
    #[track_caller]
    pub fn ge(&self, other: impl Operand) -> Tensor {
        op("ge", || binary(Binary::Le, other.term(Sealed), Term::Tensor(self)))
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Tensor {
        op("isnan", || Ok(self.ne(self)))
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn isinf(&self) -> Tensor {
        op("isinf", || Ok(self.cast(self.dtype().or_f32()).abs().eq(f64::INFINITY)))
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Tensor {
        op("isfinite", || Ok(self.cast(self.dtype().or_f32()).abs().lt(f64::INFINITY)))
    }

    /// Takes `on_true` where this boolean tensor is true and `on_false` elsewhere, as NumPy's `where` does.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::new([-2.0f32, 3.0]);
    /// assert_eq!(x.gt(0).select(&x, &x * 0.5).to_vec::<f32>()?, [-1.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn select(&self, on_true: impl Operand, on_false: impl Operand) -> Tensor {
        let (condition, a, b) = (Term::Tensor(self), on_true.term(Sealed), on_false.term(Sealed));
        op("select", || {
            let (shape, dtype) = (common_shape(&[condition, a, b])?, a.promote(b)?);
            let condition = condition.to_tensor(self.dtype(), &shape)?;
            Tensor::apply(Select, &[&condition, &*a.to_tensor(dtype, &shape)?, &*b.to_tensor(dtype, &shape)?])
        })
    }
}
