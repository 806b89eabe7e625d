//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use super::rules::not_linear;
use super::{Batch, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Neg,
    Abs,
    Sign,
    Not,
    Floor,
    Ceil,
    Round,
    Trunc,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfinv,
    // These could be composed from the others. They are primitives so that they can be a product's epilogue.
    Sigmoid,
    Relu,
    Gelu,
    GeluTanh,
    Silu,
}

use Unary::*;

/// `GeluTanh` is `x * sigmoid(GELU_SCALE * (x + GELU_CUBIC * x³))`, where the scale is `2 * sqrt(2 / π)`.
const GELU_SCALE: f64 = 2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
const GELU_CUBIC: f64 = 0.044715;

impl Unary {
    /// Whether integers give integers. The other functions take floats only.
    pub fn keeps_integers(self) -> bool {
        matches!(self, Neg | Abs | Sign | Not | Floor | Ceil | Round | Trunc | Relu)
    }

    /// The definition on floats.
    #[inline]
    pub fn on_float(self, x: f64) -> f64 {
        match self {
            Neg => -x,
            Abs => x.abs(),
            Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
            Not => unreachable!("the shape rule refuses floats"),
            Floor => x.floor(),
            Ceil => x.ceil(),
            Round => x.round_ties_even(),
            Trunc => x.trunc(),
            Sqrt => x.sqrt(),
            Exp => x.exp(),
            Expm1 => x.exp_m1(),
            Log => x.ln(),
            Log1p => x.ln_1p(),
            Sin => x.sin(),
            Cos => x.cos(),
            Tan => x.tan(),
            Asin => x.asin(),
            Acos => x.acos(),
            Atan => x.atan(),
            Sinh => x.sinh(),
            Cosh => x.cosh(),
            Tanh => x.tanh(),
            Asinh => libm::asinh(x),
            Acosh => {
                if x < 1.0 {
                    f64::NAN
                } else {
                    libm::acosh(x)
                }
            }
            Atanh => libm::atanh(x),
            Erf => libm::erf(x),
            Erfinv => erfinv(x),
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Relu => {
                if x < 0.0 {
                    0.0
                } else {
                    x
                }
            }
            Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            GeluTanh => x * Sigmoid.on_float(GELU_SCALE * (x + GELU_CUBIC * x * x * x)),
            Silu => x * Sigmoid.on_float(x),
        }
    }

    /// The definition on integers, before the result wraps into its dtype.
    #[inline]
    pub fn on_int(self, x: i128) -> i128 {
        match self {
            Neg => -x,
            Abs => x.abs(),
            Sign => x.signum(),
            Not => !x,
            Relu => x.max(0),
            _ => x,
        }
    }
}

/// The inverse of the error function, by Newton's method on `ln erfc`, which is concave and so can't
/// send a step astray. Near zero, where `erfc` loses the argument's digits, it is on `erf` itself.
fn erfinv(y: f64) -> f64 {
    let magnitude = y.abs();
    if magnitude >= 1.0 || y.is_nan() {
        return if magnitude == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let slope = |x: f64| FRAC_2_SQRT_PI * (-x * x).exp();
    let mut x = (-(-magnitude * magnitude).ln_1p()).sqrt();
    for _ in 0..6 {
        x += if magnitude < 0.5 {
            (magnitude - libm::erf(x)) / slope(x)
        } else {
            let tail = libm::erfc(x);
            (tail / (1.0 - magnitude)).ln() * tail / slope(x)
        };
    }
    x.copysign(y)
}

impl Rules for Unary {
    fn name(&self) -> &'static str {
        match self {
            Neg => "neg",
            Abs => "abs",
            Sign => "sign",
            Not => "not",
            Floor => "floor",
            Ceil => "ceil",
            Round => "round",
            Trunc => "trunc",
            Sqrt => "sqrt",
            Exp => "exp",
            Expm1 => "expm1",
            Log => "log",
            Log1p => "log1p",
            Sin => "sin",
            Cos => "cos",
            Tan => "tan",
            Asin => "asin",
            Acos => "acos",
            Atan => "atan",
            Sinh => "sinh",
            Cosh => "cosh",
            Tanh => "tanh",
            Asinh => "asinh",
            Acosh => "acosh",
            Atanh => "atanh",
            Erf => "erf",
            Erfinv => "erfinv",
            Sigmoid => "sigmoid",
            Relu => "relu",
            Gelu => "gelu",
            GeluTanh => "gelu_tanh",
            Silu => "silu",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let dtype = inputs[0].dtype;
        let accepted =
            if dtype.is_float() { *self != Not } else { dtype.is_integer() && self.keeps_integers() };
        ensure!(accepted, DType, "not defined for {dtype}");
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (x, y, t) = (&at.inputs[0], at.output(), &at.or_zeros(0));
        Ok(Some(match self {
            Sign | Not | Floor | Ceil | Round | Trunc => return Ok(None),
            Neg => -t,
            Abs => t * x.sign(),
            Sqrt => t / (2 * y),
            Exp => t * y,
            Expm1 => t * (y + 1),
            Log => t / x,
            Log1p => t / (x + 1),
            Sin => t * x.cos(),
            Cos => t * -x.sin(),
            Tan => t * (1 + y * y),
            Asin => t / ((1 - x) * (1 + x)).sqrt(),
            Acos => t / -((1 - x) * (1 + x)).sqrt(),
            Atan => t / (1 + x * x),
            Sinh => t * x.cosh(),
            Cosh => t * x.sinh(),
            Tanh => t * (1 - y * y),
            Asinh => t / (x * x + 1).sqrt(),
            Acosh => t / ((x - 1) * (x + 1)).sqrt(),
            Atanh => t / ((1 - x) * (1 + x)),
            Erf => t * (FRAC_2_SQRT_PI * (-(x * x)).exp()),
            Erfinv => t * ((y * y).exp() / FRAC_2_SQRT_PI),
            Sigmoid => t * (y * (1 - y)),
            // From the output, so that the input can be dropped, or never stored if it comes from a product.
            Relu => y.gt(0).select(t, 0),
            Gelu => {
                t * x.in_full_precision("gelu", |x| {
                    0.5 + 0.5 * (x * FRAC_1_SQRT_2).erf() + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt()
                })
            }
            GeluTanh => {
                t * x.in_full_precision("gelu_tanh", |x| {
                    let gate = (GELU_SCALE * (x + GELU_CUBIC * x * x * x)).sigmoid();
                    &gate + &gate * (1 - &gate) * x * GELU_SCALE * (1 + 3.0 * GELU_CUBIC * x * x)
                })
            }
            Silu => {
                t * x.in_full_precision("silu", |x| {
                    let gate = x.sigmoid();
                    &gate * (1 + x * (1 - &gate))
                })
            }
        }))
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        if *self != Neg {
            return not_linear(self.name());
        }
        linear.give(0, || -cotangent);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}

/// Converts to a dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cast(pub DType);

impl Rules for Cast {
    fn name(&self) -> &'static str {
        "cast"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(Spec { shape: inputs[0].shape.clone(), dtype: self.0 })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let dtype = linear.inputs[0].dtype();
        linear.give(0, || cotangent.cast(dtype));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
