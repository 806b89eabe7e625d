//! Sizes: plain numbers, or expressions over the named sizes of a shapeless trace.

mod failures;
#[cfg(feature = "export")]
mod formula;
mod polynomial;
mod symbols;

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use crate::error::{bail, ensure};
use crate::{Error, ErrorKind, Result};
#[cfg(feature = "export")]
pub(crate) use formula::Formula;
use polynomial::{Operation, Polynomial};
pub(crate) use symbols::{Expression, Guard, Symbols, are_any_named};

/// A size, an offset or a count.
///
/// It is usually a plain number. Taken from a tensor that carries an error, it carries that error into
/// the ops that use it. In a shapeless trace it is an expression over named sizes, so code that computes
/// with `Dim`s instead of calling [`get`](Dim::get) serves every size. Division rounds down.
///
/// ```
/// # use tallow_core::*;
/// let x = Tensor::zeros([2, 12], DType::F32);
/// let [batch, width] = x.dims();
/// assert_eq!(x.reshape((batch, 3, width / 3)).shape()?, [2, 3, 4]);
/// # Ok::<(), Error>(())
/// ```
///
/// In the argument of a [compiled](crate::compile) function, it is a size that may change with every call.
///
/// `==` compares expressions as written, so two different names are unequal whatever their values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(i64);

/// Numbers lie strictly within this bound. Above it are expressions' handles, and below it failures'.
const LIMIT: i64 = 1 << 62;

enum Meaning {
    Number(i64),
    Expression(symbols::Handle),
    Failure(failures::Handle),
}

impl Dim {
    pub(crate) const ZERO: Dim = Dim(0);
    pub(crate) const ONE: Dim = Dim(1);

    fn meaning(self) -> Meaning {
        match self.0 {
            LIMIT.. => Meaning::Expression(symbols::Handle((self.0 - LIMIT) as u64)),
            raw if raw <= -LIMIT => Meaning::Failure(failures::Handle((-LIMIT - raw) as u64)),
            number => Meaning::Number(number),
        }
    }

    fn number(value: i128) -> Dim {
        if value.abs() < i128::from(LIMIT) {
            return Dim(value as i64);
        }
        Dim::failed(Error::new(ErrorKind::Shape, format!("the size {value} is too large")))
    }

    #[cold]
    pub(crate) fn failed(error: Error) -> Dim {
        Dim(-LIMIT - failures::remember(error).0 as i64)
    }

    fn from_polynomial(polynomial: Polynomial) -> Dim {
        match polynomial.as_constant() {
            Some(value) => Dim::number(value),
            None => Dim(LIMIT + symbols::intern(polynomial).0 as i64),
        }
    }

    fn polynomial(self) -> Result<Polynomial> {
        match self.meaning() {
            Meaning::Number(value) => Ok(Polynomial::constant(value.into())),
            Meaning::Expression(handle) => symbols::look_up(handle),
            Meaning::Failure(handle) => Err(failures::recall(handle)),
        }
    }

    /// The running traces that named the sizes in this one.
    pub(crate) fn traces(self) -> impl Iterator<Item = crate::trace::Traces> {
        let expression = self.literal().is_none().then(|| self.polynomial().ok()).flatten();
        expression.into_iter().flat_map(|expression| symbols::owners(&expression))
    }

    /// The value, if it is a plain number.
    #[inline]
    pub(crate) fn literal(self) -> Option<i64> {
        (-LIMIT < self.0 && self.0 < LIMIT).then_some(self.0)
    }

    /// Itself, or the error that it carries.
    #[inline]
    pub(crate) fn checked(self) -> Result<Dim> {
        match self.meaning() {
            Meaning::Failure(handle) => Err(failures::recall(handle)),
            _ => Ok(self),
        }
    }

    /// The value as a number. In a shapeless trace, this ties the trace to that value.
    pub fn get(self) -> Result<i64> {
        match self.literal() {
            Some(value) => Ok(value),
            None => symbols::pin(self.polynomial()?),
        }
    }

    /// Like [`get`](Dim::get), for a value that can't be negative.
    #[inline]
    pub fn size(self) -> Result<usize> {
        match self.literal() {
            Some(size @ 0..) => Ok(size as usize),
            _ => self.unusual_size(),
        }
    }

    #[cold]
    fn unusual_size(self) -> Result<usize> {
        let value = self.get()?;
        match usize::try_from(value) {
            Ok(size) => Ok(size),
            Err(_) => bail!(Shape, "the size {value} is negative"),
        }
    }

    /// Whether two sizes have the same value. If that depends on named sizes, the answer becomes a guard.
    #[inline]
    pub(crate) fn equals(self, other: Dim) -> Result<bool> {
        match (self.literal(), other.literal()) {
            (Some(a), Some(b)) => Ok(a == b),
            _ => symbols::is_zero((self - other).polynomial()?),
        }
    }

    /// Whether this is less than `other`. If that depends on named sizes, the answer becomes a guard.
    #[inline]
    pub(crate) fn is_below(self, other: Dim) -> Result<bool> {
        match (self.literal(), other.literal()) {
            (Some(a), Some(b)) => Ok(a < b),
            _ => symbols::is_negative((self - other).polynomial()?),
        }
    }

    /// The smaller of two sizes.
    #[must_use]
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        self.combine(Operation::Min, other.into())
    }

    /// The larger of two sizes.
    #[must_use]
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        self.combine(Operation::Max, other.into())
    }

    /// Division that rounds up.
    #[must_use]
    pub fn div_ceil(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        // The first form shows that a size stays non-negative, which spares guards later.
        if divisor.literal().is_some_and(|divisor| divisor > 0) {
            (self + divisor - 1) / divisor
        } else {
            -(-self / divisor)
        }
    }

    #[inline]
    fn combine(self, operation: Operation, other: Dim) -> Dim {
        let result = match (self.literal(), other.literal()) {
            (Some(a), Some(b)) => operation.on_numbers(a.into(), b.into()).map(Dim::number),
            _ => self.combine_expressions(operation, other),
        };
        result.unwrap_or_else(Dim::failed)
    }

    fn combine_expressions(self, operation: Operation, other: Dim) -> Result<Dim> {
        let result = operation.on_polynomials(self.polynomial()?, other.polynomial()?)?;
        ensure!(result.is_manageable(), Shape, "an expression over named sizes has grown too large");
        Ok(Dim::from_polynomial(result))
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $operation:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: T) -> Dim {
                self.combine(Operation::$operation, other.into())
            }
        }

        arithmetic!(@left $trait $method: i32, i64, usize);
    )*};
    (@left $trait:ident $method:ident: $($integer:ty),*) => {$(
        impl $trait<Dim> for $integer {
            type Output = Dim;

            fn $method(self, other: Dim) -> Dim {
                Dim::from(self).$method(other)
            }
        }
    )*};
}

arithmetic!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div FloorDivide);

impl<T: Into<Dim>> Rem<T> for Dim {
    type Output = Dim;

    fn rem(self, divisor: T) -> Dim {
        let divisor = divisor.into();
        self - self / divisor * divisor
    }
}

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        Dim::ZERO - self
    }
}

impl std::iter::Sum for Dim {
    fn sum<I: Iterator<Item = Dim>>(sizes: I) -> Dim {
        sizes.fold(Dim::ZERO, Dim::add)
    }
}

impl std::iter::Product for Dim {
    fn product<I: Iterator<Item = Dim>>(sizes: I) -> Dim {
        sizes.fold(Dim::ONE, Dim::mul)
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dim {
            #[inline]
            fn from(value: $integer) -> Dim {
                Dim::number(value as i128)
            }
        }
    )*};
}

from_integers!(i32, i64, isize, u32, u64, usize);

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.polynomial() {
            Ok(polynomial) => polynomial.fmt(f),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
