//! The typed values of GGUF's metadata, and their encoding.

use serde::Serialize;
use tallow_core::Result;

use crate::parse::{Cursor, NESTING_LIMIT, damaged, over_nesting_limit};

/// Something that a GGUF header holds.
pub(super) trait Field: Sized {
    /// The fewest bytes that one takes.
    const LEAST_BYTES: usize;
    /// `depth` counts the arrays around it.
    fn read(cursor: &mut Cursor, depth: usize) -> Result<Self>;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! number_fields {
    ($($number:ty),*) => {$(
        impl Field for $number {
            const LEAST_BYTES: usize = size_of::<Self>();

            fn read(cursor: &mut Cursor, _: usize) -> Result<Self> {
                cursor.array().map(Self::from_le_bytes)
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}
number_fields!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Field for bool {
    const LEAST_BYTES: usize = 1;

    fn read(cursor: &mut Cursor, _: usize) -> Result<Self> {
        Ok(cursor.array()? != [0])
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Field for String {
    const LEAST_BYTES: usize = 8;

    fn read(cursor: &mut Cursor, _: usize) -> Result<Self> {
        // Some published vocabularies have tokens that aren't UTF-8, as they should be.
        Ok(String::from_utf8_lossy(cursor.counted(8)?).into_owned())
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        out.extend(self.as_bytes());
    }
}

impl<T: Field> Field for Vec<T> {
    const LEAST_BYTES: usize = 8;

    fn read(cursor: &mut Cursor, depth: usize) -> Result<Self> {
        if depth == NESTING_LIMIT {
            return Err(over_nesting_limit());
        }
        let count = cursor.unsigned(8)?;
        (0..cursor.expect(count, T::LEAST_BYTES)?).map(|_| T::read(cursor, depth + 1)).collect()
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

/// An enum that is stored as the id of its variant and then the variant's content.
macro_rules! tagged {
    ($(#[$doc:meta])* $name:ident, $least:literal, $($id:literal $variant:ident($content:ty))*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("GGUF's type ", $id, ".")] $variant($content),)*
        }

        impl Field for $name {
            const LEAST_BYTES: usize = $least;

            fn read(cursor: &mut Cursor, depth: usize) -> Result<Self> {
                match cursor.unsigned(4)? {
                    $($id => Field::read(cursor, depth).map(Self::$variant),)*
                    id => Err(damaged(format!("{id} isn't a type of value"))),
                }
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(content) => {
                        u32::write(&$id, out);
                        content.write(out);
                    })*
                }
            }
        }

        $(impl From<$content> for $name {
            fn from(content: $content) -> Self {
                Self::$variant(content)
            }
        })*
    };
}

macro_rules! value_types {
    ($($id:literal $variant:ident($content:ty),)*) => {
        tagged! {
            /// A value of a file's metadata. It serializes as the plain number, string or list.
            GgufValue, 5, $($id $variant($content))*
        }
        tagged! {
            /// A list of values of one type.
            GgufArray, 12, $($id $variant(Vec<$content>))*
        }
        $(impl From<Vec<$content>> for GgufValue {
            fn from(items: Vec<$content>) -> Self {
                Self::Array(items.into())
            }
        })*
    };
}

value_types! {
    0 U8(u8),
    1 I8(i8),
    2 U16(u16),
    3 I16(i16),
    4 U32(u32),
    5 I32(i32),
    6 F32(f32),
    7 Bool(bool),
    8 String(String),
    9 Array(GgufArray),
    10 U64(u64),
    11 I64(i64),
    12 F64(f64),
}

impl From<&str> for GgufValue {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<Vec<&str>> for GgufValue {
    fn from(texts: Vec<&str>) -> Self {
        texts.into_iter().map(str::to_owned).collect::<Vec<_>>().into()
    }
}

impl GgufValue {
    /// An integer of any type, if it isn't negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// An integer of any type, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_integer()?.try_into().ok()
    }

    /// A number of any type.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => self.as_integer().map(|number| number as f64),
        }
    }

    /// A boolean.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(*truth) } else { None }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// An array of strings.
    pub fn as_strings(&self) -> Option<&[String]> {
        if let Self::Array(GgufArray::String(texts)) = self { Some(texts) } else { None }
    }

    /// An array of numbers of any type.
    pub fn to_f32s(&self) -> Option<Vec<f32>> {
        match self {
            Self::Array(GgufArray::F32(numbers)) => Some(numbers.clone()),
            Self::Array(GgufArray::F64(numbers)) => {
                Some(numbers.iter().map(|&number| number as f32).collect())
            }
            _ => Some(self.to_i64s()?.into_iter().map(|number| number as f32).collect()),
        }
    }

    /// An array of integers of any type if they all fit, or of booleans as 0 and 1.
    pub fn to_i64s(&self) -> Option<Vec<i64>> {
        fn widened(numbers: &[impl Copy + TryInto<i64>]) -> Option<Vec<i64>> {
            numbers.iter().map(|&number| number.try_into().ok()).collect()
        }
        let Self::Array(array) = self else { return None };
        match array {
            GgufArray::Bool(truths) => widened(truths),
            GgufArray::U8(numbers) => widened(numbers),
            GgufArray::I8(numbers) => widened(numbers),
            GgufArray::U16(numbers) => widened(numbers),
            GgufArray::I16(numbers) => widened(numbers),
            GgufArray::U32(numbers) => widened(numbers),
            GgufArray::I32(numbers) => widened(numbers),
            GgufArray::U64(numbers) => widened(numbers),
            GgufArray::I64(numbers) => widened(numbers),
            _ => None,
        }
    }

    fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::I8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U64(number) => Some(number.into()),
            Self::I64(number) => Some(number.into()),
            _ => None,
        }
    }
}
