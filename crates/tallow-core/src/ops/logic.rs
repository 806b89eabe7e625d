//! Comparisons, tests and selection.

use super::math::binary_ops;
use super::operand::{Operand, Term, binary, common_shape};
use crate::primitive::{Binary, Select};
use crate::sealed::Sealed;
use crate::shape::same_sizes;
use crate::tensor::op;
use crate::{DType, Tensor};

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

    /// Whether each element is positive infinity.
    #[track_caller]
    pub fn isposinf(&self) -> Tensor {
        op("isposinf", || Ok(self.eq(f64::INFINITY)))
    }

    /// Whether each element is negative infinity.
    #[track_caller]
    pub fn isneginf(&self) -> Tensor {
        op("isneginf", || Ok(self.eq(f64::NEG_INFINITY)))
    }

    /// Whether `|self - other| <= absolute + relative * |other|`. An infinity is close only to itself, and NaN
    /// to nothing.
    #[track_caller]
    pub fn isclose(&self, other: &Tensor, relative: f64, absolute: f64) -> Tensor {
        op("isclose", || {
            let dtype = self.dtype().promote(other.dtype());
            let dtype = if dtype.is_differentiable() { dtype.widened() } else { DType::F64 };
            let (a, b) = (self.cast(dtype), other.cast(dtype));
            let distance = (&a - &b).abs();
            Ok(a.eq(&b) | (distance.isfinite() & distance.le(b.abs() * relative + absolute)))
        })
    }

    /// Whether [`isclose`](Tensor::isclose) holds everywhere, as a boolean scalar.
    #[track_caller]
    pub fn allclose(&self, other: &Tensor, relative: f64, absolute: f64) -> Tensor {
        op("allclose", || Ok(self.isclose(other, relative, absolute).all(..)))
    }

    /// Whether the shapes and all the elements are equal, as a boolean scalar.
    #[track_caller]
    pub fn array_equal(&self, other: &Tensor) -> Tensor {
        op("array_equal", || {
            Ok(if same_sizes(self.sizes()?, other.sizes()?)? {
                self.eq(other).all(..)
            } else {
                Tensor::new(false)
            })
        })
    }

    /// Whether each element is zero.
    #[track_caller]
    pub fn logical_not(&self) -> Tensor {
        op("logical_not", || Ok(!self.cast(DType::Bool)))
    }

    /// Whether neither of each pair is zero. On booleans this is `&`.
    #[track_caller]
    pub fn logical_and(&self, other: &Tensor) -> Tensor {
        op("logical_and", || Ok(self.cast(DType::Bool) & other.cast(DType::Bool)))
    }

    /// Whether either of each pair is not zero. On booleans this is `|`.
    #[track_caller]
    pub fn logical_or(&self, other: &Tensor) -> Tensor {
        op("logical_or", || Ok(self.cast(DType::Bool) | other.cast(DType::Bool)))
    }

    /// Whether exactly one of each pair is zero. On booleans this is `^`.
    #[track_caller]
    pub fn logical_xor(&self, other: &Tensor) -> Tensor {
        op("logical_xor", || Ok(self.cast(DType::Bool) ^ other.cast(DType::Bool)))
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
            let (a, b) = (a.to_tensor(dtype, &shape)?, b.to_tensor(dtype, &shape)?);
            if dtype.is_complex() {
                return Ok(condition.unsqueeze(-1).select(a.to_parts(), b.to_parts()).as_complex());
            }
            Tensor::apply(Select, &[&condition, &a, &b])
        })
    }
}
