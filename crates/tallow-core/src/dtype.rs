//! Element types and the rules that combine them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{bail, ensure};
use crate::{Error, Result};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A whole word: a move reads it as one, and would stall on a byte that had just been written.
#[repr(usize)]
pub enum DType {
    /// `true` or `false`, one byte each.
    Bool,
    /// 8-bit unsigned integer.
    U8,
    /// 16-bit unsigned integer.
    U16,
    /// 32-bit unsigned integer.
    U32,
    /// 64-bit unsigned integer.
    U64,
    /// 8-bit signed integer.
    I8,
    /// 16-bit signed integer.
    I16,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// IEEE half precision.
    F16,
    /// Brain float: the range of `f32` with 8 bits of precision.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// A complex number of two `f32`.
    C64,
}

use DType::*;

impl DType {
    /// Every dtype.
    pub const ALL: &[DType] = &[Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64];

    /// The bytes that one element takes.
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | C64 => 8,
        }
    }

    /// The lower-case name, which [`str::parse`] reads back.
    pub const fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            U8 => "u8",
            U16 => "u16",
            U32 => "u32",
            U64 => "u64",
            I8 => "i8",
            I16 => "i16",
            I32 => "i32",
            I64 => "i64",
            F16 => "f16",
            BF16 => "bf16",
            F32 => "f32",
            F64 => "f64",
            C64 => "c64",
        }
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is a signed or unsigned integer. `bool` is not.
    pub const fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, I8 | I16 | I32 | I64)
    }

    /// Whether this is `c64`, which doesn't count as a float.
    pub const fn is_complex(self) -> bool {
        matches!(self, C64)
    }

    /// Refuses complex numbers, for ops that have no meaning or no code for them.
    pub(crate) fn check_real(self) -> Result<()> {
        ensure!(!self.is_complex(), DType, "not defined for {self}");
        Ok(())
    }

    /// The gap between 1 and the next larger value. For a complex dtype it is that of the parts.
    pub fn epsilon(self) -> f64 {
        match self {
            F16 => half::f16::EPSILON.into(),
            BF16 => half::bf16::EPSILON.into(),
            F32 | C64 => f32::EPSILON.into(),
            F64 => f64::EPSILON,
            _ => 1.0,
        }
    }

    /// The largest finite value of a float dtype, or of a complex one's parts.
    pub(crate) fn largest_float(self) -> f64 {
        match self {
            F16 => half::f16::MAX.into(),
            BF16 => half::bf16::MAX.into(),
            F64 => f64::MAX,
            _ => f32::MAX.into(),
        }
    }

    /// Whether tensors of this dtype have derivatives.
    pub(crate) const fn is_differentiable(self) -> bool {
        self.is_float() || self.is_complex()
    }

    const fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    pub(crate) const fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    /// The dtype of a result computed from this dtype and `other`.
    ///
    /// A complex number beats any float, and a float any integer. Within a kind the result holds both; no integer holds
    /// `u64` and a signed type, so they give `f64`, as in NumPy.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(DType::I64.promote(DType::F16), DType::F16);
    /// assert_eq!(DType::U8.promote(DType::I8), DType::I16);
    /// ```
    pub fn promote(self, other: DType) -> DType {
        let (narrow, wide) = if self.size() <= other.size() { (self, other) } else { (other, self) };
        match (narrow, wide) {
            _ if narrow == wide => wide,
            (Bool, dtype) | (dtype, Bool) => dtype,
            (C64, _) | (_, C64) => C64,
            (F16, BF16) | (BF16, F16) => F32,
            _ if wide.is_float() => wide,
            _ if narrow.is_float() => narrow,
            _ if narrow.is_unsigned() == wide.is_unsigned() => wide,
            _ if narrow.is_unsigned() && narrow.size() < wide.size() => wide,
            _ => match wide.size() {
                1 => I16,
                2 => I32,
                4 => I64,
                _ => F64,
            },
        }
    }

    /// The dtype of an op that only makes sense on floats and complex numbers.
    pub(crate) fn or_f32(self) -> DType {
        if self.is_differentiable() { self } else { F32 }
    }

    /// The dtype in which a chain of ops on this one keeps its precision.
    pub(crate) fn widened(self) -> DType {
        if self.is_half() { F32 } else { self }
    }

    /// The values of an integer dtype or `bool`.
    pub(crate) fn integer_range(self) -> RangeInclusive<i128> {
        let bits = self.size() * 8;
        match self {
            Bool => 0..=1,
            _ if self.is_unsigned() => 0..=(1 << bits) - 1,
            _ => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(dtype) = Self::ALL.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name)) {
            return Ok(*dtype);
        }
        let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
        bail!(InvalidInput, "unknown dtype {name:?}: choose from {}", names.join(", "))
    }
}
