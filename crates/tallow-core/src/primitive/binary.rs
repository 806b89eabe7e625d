//! Functions of two elements, and the choice between two. Their inputs have one shape.

use super::rules::not_linear;
use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Rem,
    Pow,
    Atan2,
    Max,
    Min,
    Eq,
    Ne,
    Lt,
    Le,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

use Binary::*;

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Eq | Ne | Lt | Le)
    }

    pub fn needs_floats(self) -> bool {
        matches!(self, Div | Atan2)
    }

    fn accepts(self, dtype: DType) -> bool {
        match self {
            Div | Atan2 => dtype.is_float(),
            And | Or | Xor => !dtype.is_float(),
            Shl | Shr => dtype.is_integer(),
            Sub | FloorDiv | Rem | Pow => dtype != DType::Bool,
            Add | Mul | Max | Min | Eq | Ne | Lt | Le => true,
        }
    }

    /// The definition on floats. A comparison gives 0 or 1.
    #[inline]
    pub fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            FloorDiv if b == 0.0 => a / b,
            // From the exact remainder, since `(a / b).floor()` is one too high when the quotient rounds up.
            FloorDiv => ((a - a % b) / b).round() - f64::from(signs_differ(a % b, b)),
            Rem => {
                if signs_differ(a % b, b) {
                    a % b + b
                } else {
                    a % b
                }
            }
            Pow => a.powf(b),
            Atan2 => a.atan2(b),
            Max => {
                if a > b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Min => {
                if a < b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Eq => f64::from(a == b),
            Ne => f64::from(a != b),
            Lt => f64::from(a < b),
            Le => f64::from(a <= b),
            And | Or | Xor | Shl | Shr => unreachable!("the shape rule refuses floats"),
        }
    }

    /// The definition on integers, before the result wraps into its dtype. Division by zero gives 0.
    #[inline]
    pub fn on_ints(self, a: i128, b: i128) -> i128 {
        match self {
            Add => a.wrapping_add(b),
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div | Atan2 => unreachable!("the shape rule refuses integers"),
            FloorDiv | Rem if b == 0 => 0,
            FloorDiv => {
                if b < 0 {
                    (-a).div_euclid(-b)
                } else {
                    a.div_euclid(b)
                }
            }
            Rem => a - FloorDiv.on_ints(a, b) * b,
            Pow => power(a, b),
            Max => a.max(b),
            Min => a.min(b),
            Eq => (a == b).into(),
            Ne => (a != b).into(),
            Lt => (a < b).into(),
            Le => (a <= b).into(),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Shl => {
                if (0..64).contains(&b) {
                    a << b
                } else {
                    0
                }
            }
            Shr => a >> if (0..64).contains(&b) { b } else { 64 },
        }
    }
}

#[inline]
fn signs_differ(remainder: f64, divisor: f64) -> bool {
    remainder != 0.0 && (remainder < 0.0) != (divisor < 0.0)
}

/// A negative exponent gives the true power cut toward zero, as in PyTorch.
fn power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i128, exponent.unsigned_abs());
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

impl Rules for Binary {
    fn name(&self) -> &'static str {
        match self {
            Add => "add",
            Sub => "sub",
            Mul => "mul",
            Div => "div",
            FloorDiv => "floor_div",
            Rem => "rem",
            Pow => "pow",
            Atan2 => "atan2",
            Max => "maximum",
            Min => "minimum",
            Eq => "eq",
            Ne => "ne",
            Lt => "lt",
            Le => "le",
            And => "and",
            Or => "or",
            Xor => "xor",
            Shl => "shl",
            Shr => "shr",
        }
    }

    #[inline]
    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let Spec { shape, dtype } = inputs[0];
        ensure!(self.accepts(*dtype), DType, "not defined for {dtype}");
        Ok(Spec { shape: shape.clone(), dtype: if self.is_comparison() { DType::Bool } else { *dtype } })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (a, b, y) = (&at.inputs[0], &at.inputs[1], at.output());
        // At a tie each side gets half.
        let share = |wins: Tensor| wins.cast(y.dtype()) - a.eq(b).cast(y.dtype()) * 0.5;
        Ok(Tangents::sum(match self {
            Add => [at.term(0, Tensor::clone), at.term(1, Tensor::clone)],
            Sub => [at.term(0, Tensor::clone), at.term(1, |t| -t)],
            Mul => [at.term(0, |t| t * b), at.term(1, |t| a * t)],
            Div => [at.term(0, |t| t / b), at.term(1, |t| t * (-y / b))],
            Rem => [at.term(0, Tensor::clone), at.term(1, |t| t * -a.floor_divide(b))],
            // The guards keep `0 * inf` out of the slopes of x⁰ and of 0ˣ, which are both 0.
            Pow => [
                at.term(0, |t| t * (b * (b.eq(0) & a.eq(0)).select(1, a).pow(b - 1))),
                at.term(1, |t| t * (y * a.eq(0).select(1, a).log())),
            ],
            Atan2 => {
                let squares = a * a + b * b;
                let squares = squares.eq(0).select(1, &squares);
                [at.term(0, |t| t * (b / &squares)), at.term(1, |t| t * (-a / &squares))]
            }
            Max => [at.term(0, |t| t * share(!a.lt(b))), at.term(1, |t| t * share(!b.lt(a)))],
            Min => [at.term(0, |t| t * share(!a.gt(b))), at.term(1, |t| t * share(!b.gt(a)))],
            FloorDiv | Eq | Ne | Lt | Le | And | Or | Xor | Shl | Shr => [None, None],
        }))
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let (a, b) = (&linear.inputs[0], &linear.inputs[1]);
        match (self, linear.is_linear(0), linear.is_linear(1)) {
            (Add | Sub, ..) => {
                linear.give(0, || cotangent.clone());
                linear.give(1, || if *self == Add { cotangent.clone() } else { -cotangent });
            }
            (Mul, true, false) => linear.give(0, || cotangent * b),
            (Mul, false, true) => linear.give(1, || a * cotangent),
            (Div, true, false) => linear.give(0, || cotangent / b),
            _ => return not_linear(self.name()),
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}

/// Takes the second input where the first is true, and the third elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Select;

impl Rules for Select {
    fn name(&self) -> &'static str {
        "select"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let condition = inputs[0].dtype;
        ensure!(condition == DType::Bool, DType, "the condition must be bool, not {condition}");
        Ok(inputs[1].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let condition = &linear.inputs[0];
        linear.give(1, || condition.select(cotangent, 0));
        linear.give(2, || condition.select(0, cotangent));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
