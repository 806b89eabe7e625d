//! The values inside a step, to and from JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::damaged;
use crate::dim::Formula;
use crate::per_axis::PerAxis;
use crate::primitive::spatial::{Pooling, Role, Slide};
use crate::primitive::{Binary, Linalg, Reduction, Scan, Unary};
use crate::shape::Shape;
use crate::{DType, Dim, Error, QType, Result};

/// The size that each name stands for.
pub(super) type Sizes<'a> = BTreeMap<&'a str, Dim>;

pub(super) trait Attribute: Sized {
    fn write(&self) -> Value;
    fn read(value: &Value, sizes: &Sizes) -> Result<Self>;
}

pub(super) fn unexpected(wanted: &str, found: &Value) -> Error {
    damaged(format_args!("expected {wanted}, but found {:.60}", found.to_string()))
}

pub(super) fn list(value: &Value) -> Result<&[Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| unexpected("a list", value))
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| unexpected("a string", value))
}

macro_rules! simple_attributes {
    ($($type:ty, $wanted:literal: |$own:ident| $write:expr, |$json:ident| $read:expr;)*) => {$(
        impl Attribute for $type {
            fn write(&self) -> Value {
                let $own = self;
                json!($write)
            }

            fn read($json: &Value, _: &Sizes) -> Result<Self> {
                $read.ok_or_else(|| unexpected($wanted, $json))
            }
        }
    )*};
}

simple_attributes! {
    bool, "true or false": |flag| flag, |json| json.as_bool();
    usize, "a count": |count| count, |json| json.as_u64().and_then(|count| count.try_into().ok());
    isize, "an integer": |integer| integer, |json| json.as_i64().and_then(|integer| integer.try_into().ok());
    // As text, because JSON's numbers have no infinity, and its readers may round.
    f64, "a float as a string": |float| format!("{float:?}"), |json| json.as_str().and_then(|text| text.parse().ok());
    DType, "a dtype": |dtype| dtype.name(), |json| json.as_str().and_then(|name| name.parse().ok());
    QType, "a quantized type": |qtype| qtype.name(), |json| json.as_str().and_then(QType::from_name);
    [u8; 8], "16 hexadecimal digits": |bytes| format!("{:016x}", u64::from_le_bytes(*bytes)),
        |json| json.as_str().and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(u64::to_le_bytes);
}

/// The words are spelled out, so that renaming a variant can't change the format.
macro_rules! word_attributes {
    ($($type:ident { $($variant:ident $word:literal),* $(,)? })*) => {$(
        impl Attribute for $type {
            fn write(&self) -> Value {
                json!(match self { $(Self::$variant => $word),* })
            }

            fn read(value: &Value, _: &Sizes) -> Result<Self> {
                match text(value)? {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(unexpected("a function that this release knows", value)),
                }
            }
        }
    )*};
}

word_attributes! {
    Unary {
        Neg "neg", Abs "abs", Sign "sign", Not "not", Floor "floor", Ceil "ceil", Round "round", Trunc "trunc",
        Sqrt "sqrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Sin "sin", Cos "cos", Tan "tan",
        Asin "asin", Acos "acos", Atan "atan", Sinh "sinh", Cosh "cosh", Tanh "tanh", Asinh "asinh",
        Acosh "acosh", Atanh "atanh", Erf "erf", Erfinv "erfinv", Sigmoid "sigmoid", Relu "relu", Gelu "gelu",
        GeluTanh "gelu_tanh", Silu "silu",
    }
    Binary {
        Add "add", Sub "sub", Mul "mul", Div "div", FloorDiv "floor_div", Rem "rem", Pow "pow", Atan2 "atan2",
        Max "maximum", Min "minimum", Eq "eq", Ne "ne", Lt "lt", Le "le", And "and", Or "or", Xor "xor",
        Shl "shl", Shr "shr",
    }
    Reduction { Sum "sum", Prod "prod", Max "max", Min "min", ArgMax "argmax", ArgMin "argmin" }
    Scan { Sum "sum", Prod "prod", Max "max", Min "min", LogSumExp "logsumexp" }
    Linalg { Cholesky "cholesky", Qr "qr", Lu "lu", Eigh "eigh", Eig "eig", Svd "svd", SolveLower "solve_lower" }
    Role { Input "input", Weight "weight", Output "output" }
    Pooling { Max "max", ArgMax "argmax", MaxBackward "max_backward", Sum "sum", SumBackward "sum_backward" }
}

impl<T: Attribute> Attribute for Option<T> {
    fn write(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::write)
    }

    fn read(value: &Value, sizes: &Sizes) -> Result<Self> {
        (!value.is_null()).then(|| T::read(value, sizes)).transpose()
    }
}

macro_rules! list_attributes {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<$($generics)*> Attribute for $list {
            fn write(&self) -> Value {
                self.iter().map(Attribute::write).collect()
            }

            fn read(value: &Value, sizes: &Sizes) -> Result<Self> {
                list(value)?.iter().map(|item| Attribute::read(item, sizes)).collect()
            }
        }
    )*};
}

list_attributes! {
    [T: Attribute] Vec<T>;
    [] PerAxis<usize>;
    [] Shape;
}

impl Attribute for Slide {
    fn write(&self) -> Value {
        let Slide { input, kernel, output, stride, dilation, padding } = self;
        json!([input.write(), kernel.write(), output.write(), stride, dilation, padding.write()])
    }

    fn read(value: &Value, sizes: &Sizes) -> Result<Self> {
        let [input, kernel, output, stride, dilation, padding] = list(value)? else {
            return Err(unexpected("six sizes", value));
        };
        let (size, count) = (|value| Dim::read(value, sizes), |value| usize::read(value, sizes));
        let (stride, dilation, padding) = (count(stride)?, count(dilation)?, size(padding)?);
        Ok(Slide {
            input: size(input)?,
            kernel: size(kernel)?,
            output: size(output)?,
            stride,
            dilation,
            padding,
        })
    }
}

impl Attribute for Dim {
    fn write(&self) -> Value {
        self.formula().map_or(Value::Null, |formula| write_formula(&formula))
    }

    fn read(value: &Value, sizes: &Sizes) -> Result<Self> {
        let operands =
            |all: &[Value]| all.iter().map(|operand| Dim::read(operand, sizes)).collect::<Result<Vec<_>>>();
        let size = match value {
            Value::Number(number) => number.as_i64().map(Dim::from),
            Value::String(name) => sizes.get(name.as_str()).copied(),
            Value::Array(items) if !items.is_empty() => match (text(&items[0])?, &operands(&items[1..])?[..])
            {
                ("+", terms) => Some(terms.iter().copied().sum()),
                ("*", factors) => Some(factors.iter().copied().product()),
                ("/", &[a, b]) => Some(a / b),
                ("min", &[a, b]) => Some(a.min(b)),
                ("max", &[a, b]) => Some(a.max(b)),
                _ => None,
            },
            _ => None,
        };
        size.ok_or_else(|| unexpected("a size", value))?.checked()
    }
}

pub(super) fn write_formula(formula: &Formula) -> Value {
    match formula {
        Formula::Number(number) => json!(number),
        Formula::Name(name) => json!(**name),
        Formula::Apply(function, operands) => {
            [json!(function)].into_iter().chain(operands.iter().map(write_formula)).collect()
        }
    }
}

/// A size as people write it.
pub(super) fn readable(size: &Value) -> String {
    let Some([function, operands @ ..]) = size.as_array().map(Vec::as_slice) else {
        return size.as_str().map_or_else(|| size.to_string(), str::to_string);
    };
    let function = function.as_str().unwrap_or("?");
    let operand = |operand: &Value| {
        let binds_less = operand[0] == "+" || operand[0] == "/" || (operand[0] == "*" && function == "/");
        if binds_less && ["*", "/"].contains(&function) {
            format!("({})", readable(operand))
        } else {
            readable(operand)
        }
    };
    let operands: Vec<_> = operands.iter().map(operand).collect();
    match function {
        "+" | "*" | "/" => operands.join(&format!(" {function} ")).replace("+ -", "- "),
        _ => format!("{function}({})", operands.join(", ")),
    }
}
