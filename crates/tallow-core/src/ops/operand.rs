//! The operands of elementwise ops, and how they are promoted and broadcast to meet.

use std::borrow::Cow;

use half::{bf16, f16};

use super::complex;
use crate::error::ensure;
use crate::eval::arithmetic_now;
use crate::primitive::{Binary, Source, Unary, View};
use crate::scalar::Scalar;
use crate::sealed::Sealed;
use crate::shape::Shape;
use crate::{DType, Dim, Element, Result, Tensor, c64};

/// A tensor, a reference to one, a plain number or a [`Dim`].
///
/// A plain number takes the dtype of the tensor that it meets, except that a float makes integers `f32`
/// and an integer makes booleans `i64`.
pub trait Operand {
    #[doc(hidden)]
    fn term(&self, _: Sealed) -> Term<'_>;
}

/// A plain number, a `bool` or a [`Dim`].
pub trait Number: Operand + Copy {}

#[derive(Clone, Copy)]
pub enum Term<'a> {
    Tensor(&'a Tensor),
    /// A value with the dtype that it has when it meets no tensor.
    Number(Scalar, DType),
    Size(Dim),
}

impl Operand for Tensor {
    #[inline]
    fn term(&self, _: Sealed) -> Term<'_> {
        Term::Tensor(self)
    }
}

impl<T: Operand> Operand for &T {
    #[inline]
    fn term(&self, _: Sealed) -> Term<'_> {
        (**self).term(Sealed)
    }
}

macro_rules! numbers {
    ($($($type:ty),+ => |$value:ident| $term:expr;)*) => {$($(
        impl Number for $type {}

        impl Operand for $type {
            #[inline]
            fn term(&self, _: Sealed) -> Term<'_> {
                let $value = *self;
                $term
            }
        }
    )+)*};
}

numbers! {
    bool => |value| Term::Number(value.into(), DType::Bool);
    u8, u16, u32, u64, usize, i8, i16, i32, i64, isize => |value| Term::Number(Scalar::Int(value as i128), DType::I64);
    f16, bf16, f32, f64 => |value| Term::Number(value.to_scalar(), DType::F32);
    c64 => |value| Term::Number(value.to_scalar(), DType::C64);
    Dim => |size| size.literal().map_or(Term::Size(size), |size| Term::Number(Scalar::Int(size.into()), DType::I64));
}

/// Booleans, then integers, then floats, then complex numbers.
fn kind(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_differentiable()) + u8::from(dtype.is_complex())
}

impl<'a> Term<'a> {
    #[inline]
    pub(crate) fn dtype(self) -> Result<DType> {
        match self {
            Term::Tensor(tensor) => Ok(tensor.spec()?.dtype),
            Term::Number(_, dtype) => Ok(dtype),
            Term::Size(size) => size.checked().map(|_| DType::I64),
        }
    }

    /// The value as a size, if it is an integer.
    pub(crate) fn as_size(self) -> Option<Dim> {
        match self {
            Term::Size(size) => Some(size),
            Term::Number(Scalar::Int(value), _) => Some(i64::try_from(value).unwrap_or(i64::MAX).into()),
            _ => None,
        }
    }

    pub(crate) fn as_float(self) -> Result<f64> {
        match self {
            Term::Tensor(tensor) => tensor.item(),
            Term::Number(value, _) => Ok(value.float()),
            Term::Size(size) => Ok(size.get()? as f64),
        }
    }

    /// The dtype in which this and `other` meet.
    #[inline]
    pub(crate) fn promote(self, other: Term) -> Result<DType> {
        let (a, b) = (self.dtype()?, other.dtype()?);
        Ok(match (self, other) {
            (Term::Tensor(_), Term::Tensor(_)) => a.promote(b),
            (Term::Tensor(_), _) if kind(a) >= kind(b) => a,
            _ if kind(a) > kind(b) => a,
            _ => b,
        })
    }

    /// Whether `dtype` holds this operand exactly, if it is a plain number.
    fn fits(self, dtype: DType) -> bool {
        match self {
            Term::Number(..) if dtype.is_complex() => true,
            Term::Number(value, _) if dtype.is_float() => {
                value.is_nan() || value.rounded_to(dtype).float() == value.float()
            }
            Term::Number(value, _) => dtype.integer_range().contains(&value.int()),
            Term::Size(_) => dtype.size() >= 4,
            Term::Tensor(_) => true,
        }
    }

    /// This operand as a tensor of the given dtype and shape.
    #[inline]
    pub(crate) fn to_tensor(self, dtype: DType, shape: &Shape) -> Result<Cow<'a, Tensor>> {
        let mut tensor = match self {
            Term::Tensor(tensor) => Cow::Borrowed(tensor),
            Term::Size(size) => Cow::Owned(Tensor::apply(Source::Size(size), &[])?),
            Term::Number(value, _) => {
                ensure!(!dtype.is_integer() || self.fits(dtype), DType, "{value} doesn't fit {dtype}");
                return Source::fill(value, dtype, shape).map(Cow::Owned);
            }
        };
        if tensor.dtype() != dtype {
            tensor = Cow::Owned(tensor.cast(dtype));
        }
        if tensor.sizes()? != shape {
            tensor = Cow::Owned(Tensor::apply(View::Broadcast(shape.clone()), &[&tensor])?);
        }
        Ok(tensor)
    }
}

/// The shape that the operands broadcast to.
#[inline]
pub(crate) fn common_shape<'a>(terms: &[Term<'a>]) -> Result<Cow<'a, Shape>> {
    let mut common: Option<Cow<Shape>> = None;
    for term in terms {
        let Term::Tensor(tensor) = term else { continue };
        let shape = tensor.sizes()?;
        common = Some(match common {
            Some(common) if *common != *shape => Cow::Owned(common.broadcast(shape)?),
            _ => Cow::Borrowed(shape),
        });
    }
    Ok(common.unwrap_or_default())
}

pub(crate) fn unary(function: Unary, x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_complex() {
        return complex::unary(function, x);
    }
    if function.keeps_integers() || x.dtype().is_float() {
        return Tensor::apply(function, &[x]);
    }
    Tensor::apply(function, &[&x.cast(DType::F32)])
}

pub(crate) fn binary(function: Binary, a: Term, b: Term) -> Result<Tensor> {
    if let Some(result) = arithmetic_now(function, a, b) {
        return Ok(result);
    }
    let shape = common_shape(&[a, b])?;
    let dtype = a.promote(b)?;
    let dtype = if function.needs_floats() { dtype.or_f32() } else { dtype };
    if dtype.is_complex() {
        return complex::binary(function, &*a.to_tensor(dtype, &shape)?, &*b.to_tensor(dtype, &shape)?);
    }
    let apply =
        |dtype| Tensor::apply(function, &[&*a.to_tensor(dtype, &shape)?, &*b.to_tensor(dtype, &shape)?]);
    if dtype == DType::F32 || (a.fits(dtype) && b.fits(dtype)) {
        return apply(dtype);
    }
    // The number would change if it took the tensor's dtype: 70000 is infinite as an f16, and -1 isn't a u8.
    match (dtype.is_float(), function.is_comparison()) {
        (true, false) => Ok(apply(dtype.widened())?.cast(dtype)),
        (false, true) => apply(dtype.promote(DType::I64)),
        _ => apply(dtype),
    }
}
