//! The arguments of ops: operands, axes, sizes, and options that are named by symbols.

use std::path::PathBuf;

use magnus::prelude::*;
use magnus::{Integer, RArray, RComplex, RString, Range, Symbol, Value};
use tallow::io::ModelSource;
use tallow::nn::Activation;
use tallow::nn::loss::Reduction;
use tallow::{
    ConvolveMode, DType, Device, Ellipsis, Index, MatrixNorm, NewAxis, PadMode, QType, Tensor, Triangle,
};

use super::elements::positions_of;
use super::{FromRuby, from_ruby, into_ruby, tensor_of};
use crate::failure::{Failure, Result};
use crate::table::Call;

/// A tensor, or a number that takes the dtype of the tensor that it meets.
pub enum Operand {
    Tensor(Tensor),
    Integer(i64),
    /// Above every i64.
    Large(u64),
    Float(f64),
}

/// Evaluates `body` with each named [`Operand`] as what it holds.
macro_rules! operand {
    ($name:ident $(, $more:ident)* => $body:expr) => {
        match $name {
            Operand::Tensor($name) => operand!($($more),* => $body),
            Operand::Integer($name) => operand!($($more),* => $body),
            Operand::Large($name) => operand!($($more),* => $body),
            Operand::Float($name) => operand!($($more),* => $body),
        }
    };
    (=> $body:expr) => {
        $body
    };
}
pub(crate) use operand;

impl Operand {
    /// As a tensor of the dtype in which it would meet one of `other`.
    pub fn meeting(self, other: DType) -> Tensor {
        let is_inexact = other.is_float() || other.is_complex();
        match self {
            Operand::Tensor(tensor) => tensor,
            Operand::Integer(number) => {
                Tensor::full((), number, if other == DType::Bool { DType::I64 } else { other })
            }
            Operand::Large(number) => {
                Tensor::full((), number, if other == DType::Bool { DType::U64 } else { other })
            }
            Operand::Float(number) => Tensor::full((), number, if is_inexact { other } else { DType::F32 }),
        }
    }
}

/// One axis, a list or a range of them, or nil for all.
pub enum Axes {
    List(Vec<i64>),
    Range { first: i64, last: i64, is_last_excluded: bool },
}

impl Axes {
    pub fn of(self, tensor: &Tensor) -> Vec<i64> {
        let rank = tensor.rank() as i64;
        match self {
            Axes::List(axes) => axes,
            Axes::Range { first, last, is_last_excluded } => {
                let place = |axis: i64| if axis < 0 { axis + rank } else { axis };
                let (start, end) = (place(first), place(last).saturating_add(i64::from(!is_last_excluded)));
                // A bound that is out of range is left for the op to refuse.
                match (0..=rank).contains(&start) {
                    true if (0..=rank).contains(&end) => (start..end).collect(),
                    true => vec![last],
                    false => vec![first],
                }
            }
        }
    }
}

/// Sizes or axes, given one by one or as an array.
pub struct Sizes(pub Vec<i64>);

impl FromRuby for Sizes {
    const KIND: &'static str = "rest";

    fn signature() -> String {
        "Integer | Array[Integer]".into()
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        let lone =
            RArray::from_value(value).filter(|all| all.len() == 1).map(|all| all.entry(0)).transpose()?;
        one_or_many(lone.unwrap_or(value), call).map(Sizes)
    }
}

/// Tensors, given one by one.
pub struct Tensors(Vec<Tensor>);

impl Tensors {
    pub fn each(&self) -> Vec<&Tensor> {
        self.0.iter().collect()
    }
}

impl FromRuby for Tensors {
    const KIND: &'static str = "rest";

    fn signature() -> String {
        "Tensor".into()
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        Vec::from_ruby(value, call).map(Tensors)
    }
}

/// One size for every axis of a window, or one for each.
pub struct Extents(pub Vec<usize>);

pub enum Padding {
    Same,
    Each(Vec<usize>),
}

/// A tensor of positions, which may be written as an array.
pub struct Indices(pub Tensor);

/// One item of a slice: an integer, nil, a symbol for the ellipsis, or `[start, stop, includes_stop, step]`.
pub struct Item(pub Index);

/// A symbol, or a string that stands for one.
pub struct Name(pub String);

/// A hub id or a path.
pub struct Source(pub ModelSource);

fn one_or_many<T: FromRuby + Send>(value: Value, call: &Call) -> Result<Vec<T>> {
    match RArray::from_value(value) {
        Some(_) => Vec::from_ruby(value, call),
        None => Ok(vec![T::from_ruby(value, call)?]),
    }
}

fn span(bounds: (Option<i64>, Option<i64>, bool, isize)) -> Index {
    let (start, stop, includes_stop, step) = bounds;
    let span = match (start, stop) {
        (None, None) => Index::from(..),
        (Some(start), None) => Index::from(start..),
        (None, Some(stop)) if includes_stop => Index::from(..=stop),
        (None, Some(stop)) => Index::from(..stop),
        (Some(start), Some(stop)) if includes_stop => Index::from(start..=stop),
        (Some(start), Some(stop)) => Index::from(start..stop),
    };
    span.step(step)
}

fn misnamed(error: tallow::Error) -> Failure {
    Failure::Argument(error.message().into())
}

fn unknown(name: &str, kind: &str) -> Failure {
    Failure::Argument(format!("{name:?} isn't {kind}"))
}

from_ruby! {
    Operand: "operand" = |value, call| Ok(match value {
        _ if let Some(Ok(whole)) = Integer::from_value(value).map(Integer::to_i64) => Operand::Integer(whole),
        _ if let Some(Ok(large)) = Integer::from_value(value).map(Integer::to_u64) => Operand::Large(large),
        _ if RComplex::from_value(value).is_some() => Operand::Tensor(tensor_of(value, DType::C64, call)?),
        _ if value.is_kind_of(call.ruby.class_numeric()) => Operand::Float(f64::from_ruby(value, call)?),
        _ if value.is_kind_of(call.ruby.class_true_class()) => Operand::Tensor(Tensor::new(true)),
        _ if value.is_kind_of(call.ruby.class_false_class()) => Operand::Tensor(Tensor::new(false)),
        _ if let Ok(tensor) = Tensor::from_ruby(value, call) => Operand::Tensor(tensor),
        _ => return Err(Failure::expected("a Tallow::Tensor or a number", value)),
    });
    Axes: "axes" = |value, call| Ok(match Range::from_value(value) {
        None if value.is_nil() => Axes::Range { first: 0, last: -1, is_last_excluded: false },
        None => Axes::List(one_or_many(value, call)?),
        Some(range) => {
            let first = Option::from_ruby(range.beg()?, call)?;
            let last = Option::from_ruby(range.end()?, call)?;
            let is_last_excluded = range.excl() && last.is_some();
            Axes::Range { first: first.unwrap_or(0), last: last.unwrap_or(-1), is_last_excluded }
        }
    });
    Extents: "extents" = |value, call| one_or_many(value, call).map(Extents);
    Padding: "extents | :same" = |value, call| match value {
        _ if Symbol::from_value(value).is_none() && RString::from_value(value).is_none() => {
            one_or_many(value, call).map(Padding::Each)
        }
        _ => match Name::from_ruby(value, call)?.0.as_str() {
            "same" => Ok(Padding::Same),
            name => Err(unknown(name, ":same")),
        },
    };
    Indices: "indices" = |value, call| match (RArray::from_value(value), Integer::from_value(value)) {
        (None, None) => Tensor::from_ruby(value, call).map(Indices),
        _ => positions_of(value, call).map(Indices),
    };
    Item: "untyped" = |value, call| Ok(Item(match value {
        _ if value.is_nil() => NewAxis.into(),
        _ if Symbol::from_value(value).is_some() => Ellipsis.into(),
        _ if RArray::from_value(value).is_some() => span(FromRuby::from_ruby(value, call)?),
        _ => i64::from_ruby(value, call)?.into(),
    }));
    Name: "Symbol | String" = |value, call| match Symbol::from_value(value) {
        Some(symbol) => Ok(Name(symbol.name()?.into_owned())),
        None if RString::from_value(value).is_some() => String::from_ruby(value, call).map(Name),
        None => Err(Failure::expected("a Symbol", value)),
    };
    Source: "path" = |value, call| Ok(Source(match RString::from_value(value) {
        Some(_) => String::from_ruby(value, call)?.into(),
        None => PathBuf::from_ruby(value, call)?.into(),
    }));
    DType: "dtype" = |value, call| Name::from_ruby(value, call)?.0.parse().map_err(misnamed);
    QType: "Symbol" = |value, call| {
        let Name(name) = Name::from_ruby(value, call)?;
        QType::from_name(&name).ok_or_else(|| unknown(&name, "a quantized type, such as :q8_0 or :q4_k"))
    };
    Device: "device" = |value, call| match Option::<Name>::from_ruby(value, call)? {
        Some(Name(name)) => {
            let device: Device = name.parse().map_err(misnamed)?;
            Ok(device.check().map(|()| device)?)
        }
        None => Ok(Device::default()),
    };
}

into_ruby! {
    Name: "Symbol" = |name, call| call.ruby.to_symbol(name.0);
    DType: "dtype" = |dtype, call| call.ruby.to_symbol(dtype.name());
    QType: "Symbol" = |qtype, call| call.ruby.to_symbol(qtype.name().to_lowercase());
    Device: "Symbol" = |device, call| call.ruby.to_symbol(device.to_string());
}

/// Implements [`FromRuby`] for enums whose variants are named by symbols.
macro_rules! symbols {
    ($($type:ident { $($name:ident: $variant:ident),+ })*) => {$(
        impl FromRuby for $type {
            fn signature() -> String {
                [$(concat!(":", stringify!($name))),+].join(" | ")
            }

            fn from_ruby(value: Value, call: &Call) -> Result<Self> {
                match Name::from_ruby(value, call)?.0.as_str() {
                    $(stringify!($name) => Ok($type::$variant),)+
                    name => Err(unknown(name, &format!("one of {}", Self::signature()))),
                }
            }
        }
    )*};
}

symbols! {
    Activation { relu: Relu, gelu: Gelu, gelu_tanh: GeluTanh, silu: Silu, tanh: Tanh }
    ConvolveMode { full: Full, same: Same, valid: Valid }
    MatrixNorm { frobenius: Frobenius, nuclear: Nuclear, spectral: Spectral, one: One, infinity: Infinity }
    PadMode { edge: Edge, reflect: Reflect, symmetric: Symmetric, wrap: Wrap }
    Reduction { mean: Mean, sum: Sum, none: None }
    Triangle { lower: Lower, upper: Upper }
}
