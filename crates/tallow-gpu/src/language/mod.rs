//! The language that kernels are written in: typed values, structured control flow, and memory by index.
//!
//! It has only what both WGSL and CUDA C define fully. Integers are unsigned and wrap; what a sign changes is
//! spelled out by whoever needs it. Nothing may divide by zero, shift by a whole width or index out of range.

mod build;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod print;
#[cfg(feature = "wgpu")]
pub(crate) mod wgsl;

pub(crate) use build::{Variable, barrier, for_range, repeat_while, shared, trace, when};

/// The threads of a group, which share memory and barriers.
pub(crate) const LANES: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Bool,
    U32,
    U64,
    F32,
    F64,
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn size(self) -> usize {
        if matches!(self, Self::U64 | Self::F64) { 8 } else { 4 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub ty: Type,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    /// An integer, or the bits of an `f64`.
    Literal(u64),
    /// One of the launch's words.
    Parameter(u32),
    Name(u32),
    Group,
    Lane,
}

/// The functions that C's library has under these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Math {
    Fabs,
    Floor,
    Ceil,
    Rint,
    Trunc,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Erfinv,
    Atan2,
    Fmod,
    Pow,
}

impl Math {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether a device that has `f64` at all has this for it.
    pub(crate) fn is_basic(self) -> bool {
        matches!(self, Self::Fabs | Self::Floor | Self::Ceil | Self::Rint | Self::Trunc | Self::Sqrt)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    And,
    Or,
    Xor,
    /// The distance of a shift is a `U32`.
    Shl,
    Shr,
    Eq,
    Lt,
    Le,
}

enum Expression {
    Copy(Value),
    Not(Value),
    Negate(Value),
    Operator(Operator, Value, Value),
    /// A product of floats plus a third, which may be rounded only once.
    MulAdd([Value; 3]),
    Math(Math, Vec<Value>),
    Select(Value, Value, Value),
    /// To the statement's type. A float that becomes an integer must fit.
    Convert(Value),
    /// Between `F32` and `U32`.
    Reinterpret(Value),
    /// An `F32` from the bits of an `f16`.
    FromHalf(Value),
    /// The bits of the `f16` nearest to an `F32`.
    ToHalf(Value),
    Load(Place, Value),
}

enum Statement {
    Let(Value, Expression),
    Variable(Value, Value),
    Assign(Value, Value),
    Store {
        place: Place,
        index: Value,
        value: Value,
    },
    If(Value, Vec<Statement>),
    Loop(Vec<Statement>),
    BreakUnless(Value),
    /// Every lane of a group must reach it.
    Barrier,
}

/// An array that a kernel indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Buffer(u32, Cell),
    Shared(u32, Type),
}

/// What a buffer is an array of. The first three load as `U32`, and a store to them keeps the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    Byte,
    Short,
    Word,
    Long,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub cell: Cell,
    /// A buffer that is written is bound only once.
    pub is_written: bool,
}

pub(crate) struct Kernel {
    pub name: &'static str,
    pub bindings: Vec<Binding>,
    /// How many 32-bit parameters it takes. The first is the number of groups.
    pub words: usize,
    pub needs: Needs,
    shared: Vec<(Type, u32)>,
    body: Vec<Statement>,
}

/// What a kernel uses that some devices lack.
#[derive(Default)]
pub(crate) struct Needs {
    pub f64: bool,
    pub f64_math: bool,
    pub shared_bytes: usize,
}
