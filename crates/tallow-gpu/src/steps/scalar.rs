//! What each elementwise operation means for each dtype.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};

use crate::language::{Type, Value, Variable, repeat_while};
use crate::{DType, Math};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unary {
    Neg,
    Sign,
    Not,
    Sigmoid,
    Relu,
    Gelu,
    GeluTanh,
    Silu,
    /// Those that round leave integers as they are.
    Math(Math),
}

/// A function of two elements of one dtype. Dividing an integer by zero gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Rem,
    Pow,
    Atan2,
    Max,
    Min,
    Eq,
    Ne,
    Lt,
    Le,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    LogAddExp,
}

/// The element that is stored as these bits.
pub(crate) fn decode(bits: Value, dtype: DType) -> Value {
    match dtype {
        DType::I8 => (bits ^ 0x80) - 0x80,
        DType::I16 => (bits ^ 0x8000) - 0x8000,
        DType::F16 => bits.decode_half(),
        DType::BF16 => (bits << 16).reinterpret(),
        DType::F32 => bits.reinterpret(),
        _ => bits,
    }
}

/// The bits that store the nearest element, or for an integer its low bits.
pub(crate) fn encode(x: Value, dtype: DType) -> Value {
    match dtype {
        DType::Bool => x.min(1),
        DType::U8 | DType::I8 => x & 0xff,
        DType::U16 | DType::I16 => x & 0xffff,
        DType::F16 => x.encode_half(),
        DType::BF16 => {
            let bits = x.reinterpret();
            x.is_nan().select((bits >> 16) | 0x40, (bits + 0x7fff + ((bits >> 16) & 1)) >> 16)
        }
        DType::F32 => x.reinterpret(),
        _ => x,
    }
}

fn rounded(x: Value, dtype: DType) -> Value {
    if dtype.size() < 4 { decode(encode(x, dtype), dtype) } else { x }
}

fn sign_bit(ty: Type) -> Value {
    ty.integer(1 << (8 * ty.size() - 1))
}

/// For an integer. An unsigned one is compared with 0 all the same, which keeps its callers free of cases.
pub(crate) fn is_negative(x: Value, dtype: DType) -> Value {
    if dtype.is_signed() { sign_bit(x.ty).le(x) } else { x.lt(0) }
}

pub(crate) fn is_less(a: Value, b: Value, dtype: DType) -> Value {
    if dtype.is_signed() { (a ^ sign_bit(a.ty)).lt(b ^ sign_bit(a.ty)) } else { a.lt(b) }
}

fn negated_if(condition: Value, x: Value) -> Value {
    condition.select(-x, x)
}

fn magnitude(x: Value, dtype: DType) -> Value {
    if dtype.is_signed() { negated_if(is_negative(x, dtype), x) } else { x }
}

/// Floats are cut toward zero and to the 64-bit integers, with 0 for NaN. Integers wrap.
pub(crate) fn cast(x: Value, from: DType, to: DType) -> Value {
    let ty = to.held_as();
    let converted = match (from.is_float(), to.is_float()) {
        _ if from == to => return x,
        _ if to == DType::Bool => return (!x.is(0)).to(Type::U32),
        (true, false) => {
            let (size, is_below) = (x.math(Math::Fabs), x.lt(0));
            let largest = is_below.select(sign_bit(Type::U64), Type::U64.integer(u64::MAX));
            let whole = size.lt(2f64.powi(64)).select(size.to(Type::U64).min(largest), largest);
            x.is_nan().select(ty.zero(), negated_if(is_below, whole).to(ty))
        }
        (false, true) if from.is_signed() => negated_if(is_negative(x, from), magnitude(x, from).to(ty)),
        (false, false) if from.is_signed() && ty.size() > x.ty.size() => {
            (x.to(ty) ^ 0x8000_0000) - 0x8000_0000
        }
        _ => x.to(ty),
    };
    rounded(converted, to)
}

pub(crate) fn unary(function: Unary, x: Value, dtype: DType) -> Value {
    let (zero, is_float) = (x.ty.zero(), dtype.is_float());
    let sigmoid = |x: Value| x.ty.float(1.0) / ((-x).math(Math::Exp) + 1);
    let result = match function {
        Unary::Neg => -x,
        Unary::Sign => is_less(zero, x, dtype).to(x.ty) - is_less(x, zero, dtype).to(x.ty),
        Unary::Not => !x,
        Unary::Relu => is_less(x, zero, dtype).select(zero, x),
        Unary::Sigmoid => sigmoid(x),
        Unary::Gelu => x * 0.5 * (x * -FRAC_1_SQRT_2).math(Math::Erfc),
        Unary::GeluTanh => x * sigmoid((x + x * x * x * 0.044715) * (2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI)),
        Unary::Silu => x * sigmoid(x),
        Unary::Math(function) if is_float => x.math(function),
        Unary::Math(Math::Fabs) => magnitude(x, dtype),
        Unary::Math(_) => x,
    };
    rounded(result, dtype)
}

/// A comparison gives a `Bool`, and the others the dtype of their operands.
pub(crate) fn binary(function: Binary, a: Value, b: Value, dtype: DType) -> Value {
    let or_nan = |wins: Value| if dtype.is_float() { wins | a.is_nan() } else { wins };
    let result = match function {
        Binary::Eq => return a.is(b).to(Type::U32),
        Binary::Ne => return (!a.is(b)).to(Type::U32),
        Binary::Lt => return is_less(a, b, dtype).to(Type::U32),
        Binary::Le => return (is_less(a, b, dtype) | a.is(b)).to(Type::U32),
        Binary::Max => return or_nan(is_less(b, a, dtype)).select(a, b),
        Binary::Min => return or_nan(is_less(a, b, dtype)).select(a, b),
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::FloorDiv => floor_division(a, b, dtype).0,
        Binary::Rem => floor_division(a, b, dtype).1,
        Binary::Pow if dtype.is_float() => Math::Pow.of(&[a, b]),
        Binary::Pow => power(a, b, dtype),
        Binary::Atan2 => Math::Atan2.of(&[a, b]),
        Binary::Shl | Binary::Shr => {
            let width = 8 * a.ty.size() as u32;
            let (fits, by) = (b.lt(width), b.to(Type::U32) & (width - 1));
            // Flipping a negative number's bits before and after shifts ones in.
            let sign = -is_negative(a, dtype).to(a.ty);
            if function == Binary::Shl {
                fits.select(a << by, 0)
            } else {
                fits.select((a ^ sign) >> by, 0) ^ sign
            }
        }
        Binary::LogAddExp => {
            let excess = (-(a - b).math(Math::Fabs)).math(Math::Exp).math(Math::Log1p);
            // Equal infinities have no difference.
            a.is(b).select(a + LN_2, a.max(b) + excess)
        }
    };
    rounded(result, dtype)
}

/// The quotient rounded down, and a remainder with the divisor's sign.
fn floor_division(a: Value, b: Value, dtype: DType) -> (Value, Value) {
    let (quotient, remainder, by_zero) = if dtype.is_float() {
        let remainder = Math::Fmod.of(&[a, b]);
        (((a - remainder) / b).math(Math::Rint), remainder, (a / b, remainder))
    } else {
        let (quotient, remainder) = magnitude(a, dtype).div_rem(magnitude(b, dtype).max(1));
        let quotient = negated_if(is_negative(a ^ b, dtype), quotient);
        (quotient, negated_if(is_negative(a, dtype), remainder), (a.ty.zero(), a.ty.zero()))
    };
    let is_below = |x: Value| is_less(x, x.ty.zero(), dtype).to(Type::U32);
    let overshoots = !remainder.is(0) & !is_below(remainder).is(is_below(b));
    (
        b.is(0).select(by_zero.0, overshoots.select(quotient - 1, quotient)),
        b.is(0).select(by_zero.1, overshoots.select(remainder + b, remainder)),
    )
}

/// A negative exponent gives the true power cut toward zero.
fn power(base: Value, exponent: Value, dtype: DType) -> Value {
    let [result, square, bits] = [base.ty.integer(1), base, magnitude(exponent, dtype)].map(Variable::new);
    let step = || {
        let (current, left) = (square.get(), bits.get());
        result.set((left & 1).is(0).select(result.get(), result.get() * current));
        square.set(current * current);
        bits.set(left >> 1);
    };
    repeat_while(|| !bits.get().is(0), step);
    (is_negative(exponent, dtype) & !magnitude(base, dtype).is(1)).select(base.ty.zero(), result.get())
}

/// The result of folding no elements with `operator`.
pub(crate) fn identity(operator: Binary, dtype: DType) -> Value {
    let ty = dtype.held_as();
    let highest = match dtype {
        DType::Bool => 1,
        _ => u64::MAX >> (64 - 8 * dtype.size() + usize::from(dtype.is_signed())),
    };
    match (operator, dtype.is_float()) {
        (Binary::Mul, true) => ty.float(1.0),
        (Binary::Mul, false) => ty.integer(1),
        (Binary::Max, true) => ty.float(f64::NEG_INFINITY),
        (Binary::Max, false) if dtype.is_signed() => ty.integer(!highest),
        (Binary::Min, true) => ty.float(f64::INFINITY),
        (Binary::Min, false) => ty.integer(highest),
        _ => ty.zero(),
    }
}
