//! The form of a table of functions, and the one entry through which Ruby calls them.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use magnus::{Ruby, Value};

use crate::convert::{Backlog, FromRuby, IntoRuby};
use crate::failure::{Failure, Result};
use crate::functions::TABLES;

/// Functions that become methods of the same `owners`, such as `Tensor#` or `NN.`.
pub struct Table {
    pub owners: &'static [&'static str],
    pub functions: &'static [Function],
}

pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    pub signature: fn() -> String,
    pub run: fn(&mut Arguments) -> Result<Value>,
}

pub struct Parameter {
    pub name: &'static str,
    /// `required`, which may still have a default, `rest` or `keyword`.
    pub kind: &'static str,
    /// Ruby source, or empty.
    pub default: &'static str,
    pub signature: fn() -> String,
}

/// One call from Ruby.
pub struct Call<'a> {
    pub ruby: &'a Ruby,
    /// What it would take to compute the tensors that this call has been given.
    pub backlog: Cell<Backlog>,
    /// Whether the result shares its argument's memory.
    pub is_view: Cell<bool>,
}

pub struct Arguments<'a> {
    pub call: &'a Call<'a>,
    values: std::slice::Iter<'a, Value>,
}

impl Arguments<'_> {
    pub fn take<T: FromRuby>(&mut self, name: &str) -> Result<T> {
        let value = self.values.next().ok_or_else(|| Failure::Argument(format!("{name} is missing")))?;
        T::from_ruby(*value, self.call).map_err(|failure| failure.about(name))
    }
}

/// Defines a [`Table`]. A row is `[names] (parameters; keywords) -> Result => body;`.
///
/// A parameter is `name: Type`, with `= "default"` in Ruby. The result is a `Tensor` unless another is named.
/// A body may use `?`, the [`Call`] by the name in the table's heading, and `this!(Owner)` for the function
/// of `Owner` that has the row's name.
macro_rules! table {
    ($table:ident for $owners:tt $(with $call:ident)? { $($rows:tt)* }) => {
        table!(@rows $table $owners ($($call)?) $($rows)*);
    };
    (@rows $table:ident $owners:tt $call:tt
        $([$($name:ident)+] $parameters:tt $(-> $result:ty)? => $body:expr;)*
    ) => {
        table!(@flat $table $owners $call $([$($name)+] $parameters ($($result,)? tallow::Tensor) $body;)*);
    };
    (@flat $table:ident $owners:tt $call:tt $([$($name:ident)+] $parameters:tt $result:tt $body:expr;)*) => {
        pub const $table: $crate::table::Table = $crate::table::Table {
            owners: &$owners,
            functions: &[$($(table!(@function $name $call $parameters $result $body),)+)*],
        };
    };
    (@function $name:ident ($($call:ident)?)
        ($($plain:ident: $plain_type:ty $(= $plain_default:literal)?),*
            $(; $($keyword:ident: $keyword_type:ty $(= $keyword_default:literal)?),+)?)
        ($result:ty $(, $_default:ty)?) $body:expr
    ) => {
        $crate::table::Function {
            name: stringify!($name),
            parameters: &[
                $(table!(@parameter $plain, $plain_type,
                    <$plain_type as $crate::convert::FromRuby>::KIND, $($plain_default)?),)*
                $($(table!(@parameter $keyword, $keyword_type, "keyword", $($keyword_default)?),)+)?
            ],
            signature: <$result as $crate::convert::IntoRuby>::signature,
            run: |arguments| {
                #[allow(unused_macros)]
                macro_rules! this {
                    ($owner:ident) => { $owner::$name };
                }
                $(let $plain: $plain_type = arguments.take(stringify!($plain))?;)*
                $($(let $keyword: $keyword_type = arguments.take(stringify!($keyword))?;)+)?
                $(#[allow(unused_variables)] let $call = arguments.call;)?
                let result: $result = $body;
                $crate::convert::IntoRuby::into_ruby(result, arguments.call)
            },
        }
    };
    (@parameter $name:ident, $type:ty, $kind:expr, $($default:literal)?) => {
        $crate::table::Parameter {
            name: stringify!($name),
            kind: $kind,
            default: concat!($($default)?),
            signature: <$type as $crate::convert::FromRuby>::signature,
        }
    };
}
pub(crate) use table;

/// Calls a function, which the first two of `values` number, with the others.
pub fn dispatch(ruby: &Ruby, values: &[Value]) -> Result<Value, magnus::Error> {
    answer(ruby, |call| {
        let mut arguments = Arguments { call, values: values.iter() };
        let (table, row): (usize, usize) = (arguments.take("table")?, arguments.take("row")?);
        let function = TABLES.get(table).and_then(|table| table.functions.get(row));
        (function.ok_or_else(|| Failure::Argument("there is no such function".into()))?.run)(&mut arguments)
    })
}

/// Each table's owners and functions. A function is its name, its parameters and its result's type.
pub fn describe(ruby: &Ruby) -> Result<Value, magnus::Error> {
    let parameter = |it: &Parameter| (it.name, it.kind, it.default, (it.signature)());
    let function =
        |it: &Function| (it.name, it.parameters.iter().map(parameter).collect::<Vec<_>>(), (it.signature)());
    let table = |it: &Table| (it.owners.to_vec(), it.functions.iter().map(function).collect::<Vec<_>>());
    answer(ruby, |call| TABLES.iter().map(table).collect::<Vec<_>>().into_ruby(call))
}

/// Left to magnus, a panic would become an exception that can't be rescued.
fn answer(ruby: &Ruby, body: impl FnOnce(&Call) -> Result<Value>) -> Result<Value, magnus::Error> {
    let call = Call { ruby, backlog: Cell::default(), is_view: Cell::new(false) };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&call)));
    outcome
        .unwrap_or_else(|panic| Err(Failure::from_panic(panic)))
        .map_err(|failure| failure.into_error(ruby))
}
