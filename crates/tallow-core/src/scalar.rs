//! One value of any dtype.

use std::fmt;

use crate::element::with_element;
use crate::{DType, Element, c64};

/// A value in the widest type of its kind. `bool` counts as the integers 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int(i128),
    Float(f64),
    Complex(c64),
}

impl Scalar {
    /// Of a complex number, this is the real part.
    pub fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
            Self::Complex(value) => value.re.into(),
        }
    }

    pub fn complex(self) -> c64 {
        match self {
            Self::Complex(value) => value,
            real => c64::from(real.float() as f32),
        }
    }

    /// Floats are cut toward zero, and NaN gives 0.
    pub fn int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) if value < 0.0 => i128::from(value as i64),
            Self::Float(value) => i128::from(value as u64),
            Self::Complex(_) => Self::Float(self.float()).int(),
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0 || self.complex().im != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }

    /// The value that an element of `dtype` holds after this one is stored in it.
    pub fn rounded_to(self, dtype: DType) -> Scalar {
        Self::from_bytes(&self.to_bytes(dtype), dtype)
    }

    /// This value as an element of `dtype`, at the start of the result.
    pub fn to_bytes(self, dtype: DType) -> [u8; 8] {
        let mut bytes = [0; 8];
        with_element!(dtype, T => {
            bytes[..dtype.size()].copy_from_slice(bytemuck::bytes_of(&T::from_scalar(self)));
        });
        bytes
    }

    /// The element of `dtype` at the start of `bytes`.
    pub fn from_bytes(bytes: &[u8], dtype: DType) -> Scalar {
        with_element!(dtype, T => T::from_bytes(&bytes[..dtype.size()]).to_scalar())
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Complex(value) => value.fmt(f),
        }
    }
}
