//! Numbers, strings and containers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use magnus::block::Proc;
use magnus::encoding::EncodingCapable;
use magnus::prelude::*;
use magnus::{Integer, RArray, RHash, RString, TryConvert, Value};

use super::{FromRuby, IntoRuby, from_ruby, into_ruby};
use crate::failure::{Failure, Result};
use crate::table::Call;
use crate::vm::with_bytes;

/// A binary string.
pub struct Bytes(pub Vec<u8>);

/// A hash with string keys.
pub type Named<T> = BTreeMap<String, T>;

fn integer<T: TryFrom<i128>>(value: Value) -> Result<T> {
    let integer = Integer::from_value(value).ok_or_else(|| Failure::expected("an Integer", value))?;
    let fitting = integer.to_i128().ok().and_then(|integer| T::try_from(integer).ok());
    fitting.ok_or_else(|| Failure::Argument(format!("{integer} is out of range")))
}

/// Bytes with no encoding of their own, as sockets give, are taken to be UTF-8.
fn text(value: Value, call: &Call) -> Result<String> {
    let mut string = RString::from_ruby(value, call)?;
    let invalid = || Failure::Argument("the text isn't valid in its encoding; see String#scrub".into());
    if !string.is_utf8_compatible_encoding() && string.enc_get() != call.ruby.ascii8bit_encindex() {
        string = string.conv_enc(call.ruby.utf8_encoding())?;
        string.is_utf8_compatible_encoding().then_some(()).ok_or_else(invalid)?;
    }
    String::from_utf8(with_bytes(string, <[u8]>::to_vec)).map_err(|_| invalid())
}

from_ruby! {
    Value: "untyped" = |value, _| Ok(value);
    bool: "boolish" = |value, _| Ok(value.to_bool());
    i32: "Integer" = |value, _| integer(value);
    i64: "Integer" = |value, _| integer(value);
    isize: "Integer" = |value, _| integer(value);
    u32: "Integer" = |value, _| integer(value);
    u64: "Integer" = |value, _| integer(value);
    usize: "Integer" = |value, _| integer(value);
    f64: "Numeric" = |value, call| match value.is_kind_of(call.ruby.class_numeric()) {
        true => Ok(f64::try_convert(value)?),
        false => Err(Failure::expected("a number", value)),
    };
    f32: "Numeric" = |value, call| Ok(f64::from_ruby(value, call)? as f32);
    String: "String" = |value, call| text(value, call);
    RString: "String" = |it, _| RString::from_value(it).ok_or_else(|| Failure::expected("a String", it));
    Bytes: "String" = |value, call| Ok(Bytes(with_bytes(RString::from_ruby(value, call)?, <[u8]>::to_vec)));
    PathBuf: "path" = |value, _| Ok(PathBuf::try_convert(value)?);
    Proc: "Proc" = |value, _| Proc::from_value(value).ok_or_else(|| Failure::expected("a block", value));
}

into_ruby! {
    (): "nil" = |(), call| call.ruby.qnil();
    Value: "untyped" = |value, call| value;
    bool: "bool" = |flag, call| flag;
    i64: "Integer" = |number, call| number;
    u32: "Integer" = |number, call| number;
    u64: "Integer" = |number, call| number;
    usize: "Integer" = |number, call| number;
    f32: "Float" = |number, call| f64::from(number);
    f64: "Float" = |number, call| number;
    &str: "String" = |text, call| text;
    String: "String" = |text, call| text;
    Bytes: "String" = |bytes, call| call.ruby.str_from_slice(&bytes.0);
}

impl<T: FromRuby> FromRuby for Option<T> {
    fn signature() -> String {
        format!("({})?", T::signature())
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        (!value.is_nil()).then(|| T::from_ruby(value, call)).transpose()
    }
}

impl<T: IntoRuby> IntoRuby for Option<T> {
    fn signature() -> String {
        format!("({})?", T::signature())
    }

    fn into_ruby(self, call: &Call) -> Result<Value> {
        self.map_or_else(|| ().into_ruby(call), |value| value.into_ruby(call))
    }
}

/// `Send` keeps Ruby's values out of a list on the heap, where the garbage collector wouldn't see them.
impl<T: FromRuby + Send> FromRuby for Vec<T> {
    fn signature() -> String {
        format!("Array[{}]", T::signature())
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        let array = RArray::from_value(value).ok_or_else(|| Failure::expected("an Array", value))?;
        (0..array.len() as isize).map(|index| T::from_ruby(array.entry(index)?, call)).collect()
    }
}

impl<T: IntoRuby> IntoRuby for Vec<T> {
    fn signature() -> String {
        format!("Array[{}]", T::signature())
    }

    fn into_ruby(self, call: &Call) -> Result<Value> {
        array_of(self.into_iter().map(|item| item.into_ruby(call)), call)
    }
}

/// Adds the values in batches that lie on the stack, where the garbage collector sees them.
pub(super) fn array_of(
    mut values: impl ExactSizeIterator<Item = Result<Value>>,
    call: &Call,
) -> Result<Value> {
    // If this failed it would jump over Rust's frames, whereas a failure to grow comes back as an error.
    let array = call.ruby.ary_new_capa(values.len().min(1 << 20));
    let mut batch = [call.ruby.qnil().as_value(); 128];
    while values.len() > 0 {
        let count = values.len().min(batch.len());
        for (place, value) in batch.iter_mut().zip(&mut values) {
            *place = value?;
        }
        array.cat(&batch[..count])?;
    }
    Ok(array.as_value())
}

impl<T: FromRuby + Send> FromRuby for Named<T> {
    fn signature() -> String {
        format!("Hash[String, {}]", T::signature())
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        let hash = RHash::from_value(value).ok_or_else(|| Failure::expected("a Hash", value))?;
        Ok(Vec::<(String, T)>::from_ruby(hash.funcall("to_a", ())?, call)?.into_iter().collect())
    }
}

impl<T: IntoRuby> IntoRuby for Named<T> {
    fn signature() -> String {
        format!("Hash[String, {}]", T::signature())
    }

    fn into_ruby(self, call: &Call) -> Result<Value> {
        let hash = call.ruby.hash_new();
        for (name, item) in self {
            hash.aset(name, item.into_ruby(call)?)?;
        }
        Ok(hash.as_value())
    }
}

macro_rules! tuples {
    ($($count:literal: $($T:ident $index:tt),+;)*) => {$(
        impl<$($T: FromRuby),+> FromRuby for ($($T,)+) {
            fn signature() -> String {
                format!("[{}]", [$($T::signature()),+].join(", "))
            }

            fn from_ruby(value: Value, call: &Call) -> Result<Self> {
                let array = RArray::from_value(value).filter(|array| array.len() == $count);
                let array = array.ok_or_else(|| Failure::expected(concat!("an Array of ", $count), value))?;
                Ok(($($T::from_ruby(array.entry($index)?, call)?,)+))
            }
        }

        impl<$($T: IntoRuby),+> IntoRuby for ($($T,)+) {
            fn signature() -> String {
                format!("[{}]", [$($T::signature()),+].join(", "))
            }

            fn into_ruby(self, call: &Call) -> Result<Value> {
                Ok(call.ruby.ary_new_from_values(&[$(self.$index.into_ruby(call)?),+]).as_value())
            }
        }
    )*};
}

tuples! {
    2: A 0, B 1;
    3: A 0, B 1, C 2;
    4: A 0, B 1, C 2, D 3;
}
