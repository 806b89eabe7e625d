//! Elementwise mathematics. Functions that only make sense on floats turn integers into `f32`.

use std::f64::consts::{LOG2_E, LOG10_E, PI};

use super::operand::{Operand, Term, binary, common_shape};
use super::several;
use crate::primitive::Binary;
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{DType, Tensor};

/// Defines methods that apply one unary primitive.
macro_rules! unary_ops {
    ($($(#[$doc:meta])* $name:ident: $function:ident,)*) => {
        impl $crate::Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> $crate::Tensor {
                $crate::tensor::op(stringify!($name), || super::operand::unary($crate::primitive::Unary::$function, self))
            }
        )*}
    };
}

/// Defines methods that apply one binary primitive, with broadcasting and promotion.
macro_rules! binary_ops {
    ($($(#[$doc:meta])* $name:ident: $function:ident,)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Tensor {
                op(stringify!($name), || binary(Binary::$function, Term::Tensor(self), other.term(Sealed)))
            }
        )*}
    };
}

pub(super) use {binary_ops, unary_ops};

unary_ops! {
    /// The absolute value.
    abs: Abs,
    /// -1, 0 or 1. NaN gives 0, as in PyTorch.
    sign: Sign,
    /// Rounds down.
    floor: Floor,
    /// Rounds up.
    ceil: Ceil,
    /// Rounds to the nearest integer, and halves to the even one.
    round: Round,
    /// Rounds toward zero.
    trunc: Trunc,
    /// The square root.
    sqrt: Sqrt,
    /// The exponential function.
    exp: Exp,
    /// `exp(x) - 1`, accurate near zero.
    expm1: Expm1,
    /// The natural logarithm.
    log: Log,
    /// `log(1 + x)`, accurate near zero.
    log1p: Log1p,
    /// The sine of an angle in radians.
    sin: Sin,
    /// The cosine of an angle in radians.
    cos: Cos,
    /// The tangent of an angle in radians.
    tan: Tan,
    /// The inverse sine.
    asin: Asin,
    /// The inverse cosine.
    acos: Acos,
    /// The inverse tangent.
    atan: Atan,
    /// The hyperbolic sine.
    sinh: Sinh,
    /// The hyperbolic cosine.
    cosh: Cosh,
    /// The hyperbolic tangent.
    tanh: Tanh,
    /// The inverse hyperbolic sine.
    asinh: Asinh,
    /// The inverse hyperbolic cosine.
    acosh: Acosh,
    /// The inverse hyperbolic tangent.
    atanh: Atanh,
    /// The error function.
    erf: Erf,
    /// The inverse of the error function.
    erfinv: Erfinv,
}

binary_ops! {
    /// Division that rounds down, to go with `%`, whose result has the divisor's sign. For integers,
    /// division by zero gives 0.
    floor_divide: FloorDiv,
    /// The angle of the point `(other, self)`, from -π to π.
    atan2: Atan2,
    /// The larger of each pair, or NaN if either is.
    maximum: Max,
    /// The smaller of each pair, or NaN if either is.
    minimum: Min,
}

impl Tensor {
    /// Raises to a power.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Tensor {
        op("pow", || match exponent.term(Sealed) {
            exponent @ Term::Number(_, DType::C64) => binary(Binary::Pow, Term::Tensor(self), exponent),
            // The common cases are many times faster as multiplications.
            Term::Number(number, _) if self.dtype().is_differentiable() && number.float() == 2.0 => {
                Ok(self * self)
            }
            Term::Number(number, _) if self.dtype().is_float() && number.float() == 3.0 => {
                Ok(self.in_full_precision("pow", |x| x * x * x))
            }
            exponent => binary(Binary::Pow, Term::Tensor(self), exponent),
        })
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(&self) -> Tensor {
        op("square", || Ok(self * self))
    }

    /// `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Tensor {
        op("reciprocal", || Ok(1 / self))
    }

    /// `1 / sqrt(x)`.
    #[track_caller]
    pub fn rsqrt(&self) -> Tensor {
        self.in_full_precision("rsqrt", |x| 1 / x.sqrt())
    }

    /// The logarithm to base 2.
    #[track_caller]
    pub fn log2(&self) -> Tensor {
        self.in_full_precision("log2", |x| x.log() * LOG2_E)
    }

    /// The logarithm to base 10.
    #[track_caller]
    pub fn log10(&self) -> Tensor {
        self.in_full_precision("log10", |x| x.log() * LOG10_E)
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Tensor {
        let (a, b) = (Term::Tensor(self), other.term(Sealed));
        op("logaddexp", || {
            let (shape, dtype) = (common_shape(&[a, b])?, a.promote(b)?.or_f32());
            let (a, b) = (&*a.to_tensor(dtype.widened(), &shape)?, &*b.to_tensor(dtype.widened(), &shape)?);
            // Selecting, unlike `maximum` and `abs`, leaves derivatives of every order right at a tie.
            let first_wins = a.gt(b);
            let (larger, smaller) = (first_wins.select(a, b), first_wins.select(b, a));
            let gap = (a.eq(b) & a.isinf()).select(0, smaller - &larger);
            Ok((larger + gap.exp().log1p()).cast(dtype))
        })
    }

    /// [`floor_divide`](Tensor::floor_divide) and `%` together.
    #[track_caller]
    pub fn divmod(&self, divisor: impl Operand) -> (Tensor, Tensor) {
        several("divmod", || Ok([self.floor_divide(&divisor), self % &divisor])).into()
    }

    /// Radians as degrees.
    #[track_caller]
    pub fn degrees(&self) -> Tensor {
        op("degrees", || Ok(self * (180.0 / PI)))
    }

    /// Degrees as radians.
    #[track_caller]
    pub fn radians(&self) -> Tensor {
        op("radians", || Ok(self * (PI / 180.0)))
    }

    /// Replaces NaN and the infinities, which by default become the dtype's largest and smallest finite values.
    #[track_caller]
    pub fn nan_to_num(&self, nan: f64, positive: Option<f64>, negative: Option<f64>) -> Tensor {
        op("nan_to_num", || match self.dtype() {
            DType::C64 => Ok(self.to_parts().nan_to_num(nan, positive, negative).as_complex()),
            dtype if dtype.is_float() => {
                let capped = self.isposinf().select(positive.unwrap_or(dtype.largest_float()), self);
                let capped = self.isneginf().select(negative.unwrap_or(-dtype.largest_float()), capped);
                Ok(self.isnan().select(nan, capped))
            }
            _ => Ok(self.clone()),
        })
    }

    /// The square root of a sum of squares. Its derivative at zero is zero, as that of `abs` is, and not NaN.
    pub(super) fn sqrt_flat_at_zero(&self) -> Tensor {
        let is_zero = self.eq(0);
        is_zero.select(0, is_zero.select(1, self).sqrt())
    }

    /// Limits each element to the range from `low` to `high`. NaN stays NaN.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(5).clip(1, 3).to_vec::<i64>()?, [1, 1, 2, 3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn clip(&self, low: impl Operand, high: impl Operand) -> Tensor {
        // Unlike `maximum`, this gives an element on a bound its whole gradient, as PyTorch does.
        op("clip", || {
            let raised = self.lt(&low).select(&low, self);
            Ok(raised.gt(&high).select(&high, &raised))
        })
    }

    /// Defines a float op of several steps, which a half type would round after each of.
    #[track_caller]
    pub(crate) fn in_full_precision(
        &self,
        name: &'static str,
        formula: impl FnOnce(&Tensor) -> Tensor,
    ) -> Tensor {
        let dtype = self.dtype().or_f32();
        op(name, || Ok(formula(&self.cast(dtype.widened())).cast(dtype)))
    }
}
