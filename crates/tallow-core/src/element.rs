//! The Rust types that tensors are made from and read into.

use half::{bf16, f16};

use crate::error::ensure;
use crate::scalar::Scalar;
use crate::sealed::{Plain, Sealed};
use crate::{DType, Result};

/// The element of [`DType::C64`]: `num_complex`'s number with two `f32` parts.
#[expect(non_camel_case_types, reason = "it stands beside `f32` and `bf16`")]
pub type c64 = num_complex::Complex32;

/// A Rust type that matches a [`DType`]. It can't be implemented outside Tallow.
pub trait Element: Copy + Send + Sync + 'static + Plain {
    /// The matching dtype.
    const DTYPE: DType;

    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;
    #[doc(hidden)]
    fn from_scalar(value: Scalar) -> Self;
    #[doc(hidden)]
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $kind:ident, $from_scalar:expr;)*) => {$(
        impl Plain for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            fn to_scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }

            fn from_scalar(value: Scalar) -> Self {
                let convert: fn(Scalar) -> Self = $from_scalar;
                convert(value)
            }

            #[inline]
            fn from_bytes(bytes: &[u8]) -> Self {
                bytemuck::checked::pod_read_unaligned(bytes)
            }
        }
    )*};
}

elements! {
    bool: Bool, Int, Scalar::is_true;
    u8: U8, Int, |value| value.int() as u8;
    u16: U16, Int, |value| value.int() as u16;
    u32: U32, Int, |value| value.int() as u32;
    u64: U64, Int, |value| value.int() as u64;
    i8: I8, Int, |value| value.int() as i8;
    i16: I16, Int, |value| value.int() as i16;
    i32: I32, Int, |value| value.int() as i32;
    i64: I64, Int, |value| value.int() as i64;
    f16: F16, Float, |value| f16::from_f32(value.float() as f32);
    bf16: BF16, Float, |value| bf16::from_f32(value.float() as f32);
    f32: F32, Float, |value| value.float() as f32;
    f64: F64, Float, Scalar::float;
    c64: C64, Complex, Scalar::complex;
}

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`. `bool as u8` is for arithmetic on real
/// numbers: it reads booleans as bytes, and never meets complex ones.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::element::with_element!($dtype, bool, { type $T = $crate::c64; $body }, $T => $body)
    };
    ($dtype:expr, bool as u8, $T:ident => $body:expr) => {
        $crate::element::with_element!($dtype, u8, { unreachable!("ops split complex numbers") }, $T => $body)
    };
    ($dtype:expr, $bool:ty, $complex:block, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::Bool => { type $T = $bool; $body }
            $crate::DType::U8 => { type $T = u8; $body }
            $crate::DType::U16 => { type $T = u16; $body }
            $crate::DType::U32 => { type $T = u32; $body }
            $crate::DType::U64 => { type $T = u64; $body }
            $crate::DType::I8 => { type $T = i8; $body }
            $crate::DType::I16 => { type $T = i16; $body }
            $crate::DType::I32 => { type $T = i32; $body }
            $crate::DType::I64 => { type $T = i64; $body }
            $crate::DType::F16 => { type $T = half::f16; $body }
            $crate::DType::BF16 => { type $T = half::bf16; $body }
            $crate::DType::F32 => { type $T = f32; $body }
            $crate::DType::F64 => { type $T = f64; $body }
            $crate::DType::C64 => $complex
        }
    };
}

/// Evaluates `$body` with `$T` as an unsigned integer as wide as `$dtype`, for code that only moves elements.
macro_rules! with_word {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}

pub(crate) use {with_element, with_word};

/// An [`Element`], or arrays, slices and vectors of them nested to any depth.
pub trait Nested {
    /// The innermost type.
    type Element: Element;

    #[doc(hidden)]
    const RANK: usize;
    #[doc(hidden)]
    fn flatten(&self, flat: &mut Flattened<Self::Element>, _: Sealed) -> Result<()>;
}

/// Nested data in row-major order, with the length seen at each depth.
pub struct Flattened<T> {
    pub(crate) values: Vec<T>,
    pub(crate) lengths: Vec<Option<usize>>,
}

impl<T: Element> Nested for T {
    type Element = T;
    const RANK: usize = 0;

    fn flatten(&self, flat: &mut Flattened<T>, _: Sealed) -> Result<()> {
        flat.values.push(*self);
        Ok(())
    }
}

fn flatten_rows<T: Nested>(rows: &[T], flat: &mut Flattened<T::Element>) -> Result<()> {
    let axis = flat.lengths.len() - T::RANK - 1;
    let (expected, found) = (*flat.lengths[axis].get_or_insert(rows.len()), rows.len());
    ensure!(found == expected, Shape, "ragged data: axis {axis} has lengths {expected} and {found}");
    rows.iter().try_for_each(|row| row.flatten(flat, Sealed))
}

macro_rules! nested_lists {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<T: Nested, $($generics)*> Nested for $list {
            type Element = T::Element;
            const RANK: usize = T::RANK + 1;

            fn flatten(&self, flat: &mut Flattened<T::Element>, _: Sealed) -> Result<()> {
                flatten_rows(&self[..], flat)
            }
        }
    )*};
}

nested_lists! {
    [const N: usize] [T; N];
    [const N: usize] &[T; N];
    [] &[T];
    [] Vec<T>;
    [] &Vec<T>;
}
