//! Values between Ruby and Rust, and their types in RBS.

mod arguments;
mod elements;
mod handles;
mod plain;
mod tensors;

use magnus::prelude::*;
use magnus::{RModule, Ruby, TryConvert, Value};

pub(crate) use arguments::operand;
pub use arguments::{Axes, Extents, Indices, Item, Name, Operand, Padding, Sizes, Source, Tensors};
pub use elements::{Elements, tensor_of};
pub use handles::{Handle, Model};
pub use plain::{Bytes, Named};
pub use tensors::{Backlog, Readable, RubyTensor, Viewed};

use crate::failure::Result;
use crate::table::Call;

pub trait FromRuby: Sized {
    /// How a parameter of this type is passed, unless it is a keyword.
    const KIND: &'static str = "required";

    fn signature() -> String;
    fn from_ruby(value: Value, call: &Call) -> Result<Self>;
}

pub trait IntoRuby {
    fn signature() -> String;
    fn into_ruby(self, call: &Call) -> Result<Value>;
}

/// Implements [`FromRuby`] for each `Type: "signature" = |value, call| body;`.
macro_rules! from_ruby {
    ($($type:ty: $signature:literal = |$value:ident, $call:pat_param| $body:expr;)*) => {$(
        impl $crate::convert::FromRuby for $type {
            fn signature() -> String {
                $signature.into()
            }

            fn from_ruby($value: Value, $call: &Call) -> Result<Self> {
                $body
            }
        }
    )*};
}

/// Implements [`IntoRuby`] for each `Type: "signature" = |this, call| body;`.
macro_rules! into_ruby {
    ($($type:ty: $signature:literal = |$this:pat_param, $call:ident| $body:expr;)*) => {$(
        impl $crate::convert::IntoRuby for $type {
            fn signature() -> String {
                $signature.into()
            }

            fn into_ruby(self, $call: &Call) -> Result<Value> {
                let $this = self;
                Ok($call.ruby.into_value($body))
            }
        }
    )*};
}

pub(crate) use {from_ruby, into_ruby};

/// A constant of the module `Tallow`.
pub fn constant<T: TryConvert>(ruby: &Ruby, name: &str) -> Result<T, magnus::Error> {
    ruby.class_object().const_get::<_, RModule>("Tallow")?.const_get(name)
}
