//! What `tallow_gpu` calls our dtypes and functions.

use tallow_gpu::{self as gpu, Math, Operation, Rowwise};

use crate::DType;
use crate::primitive::spatial::{Pooling, Role, Slide};
use crate::primitive::{Binary, Fused, Primitive, Reduction, Unary};

/// Matches the variants that have one name in both enums, and then any others.
macro_rules! alike {
    ($value:expr, $from:ident => $to:ty: $($name:ident)*; $($others:tt)*) => {
        match $value {
            $($from::$name => <$to>::$name,)*
            $($others)*
        }
    };
}

/// Complex numbers are only moved, so any dtype of their size serves.
pub(super) fn dtype(dtype: DType) -> gpu::DType {
    alike!(dtype, DType => gpu::DType: Bool U8 U16 U32 U64 I8 I16 I32 I64 F16 BF16 F32 F64; DType::C64 => gpu::DType::U64)
}

pub(super) fn unary(function: Unary) -> gpu::Unary {
    gpu::Unary::Math(alike!(
        function, Unary => Math:
        Floor Ceil Trunc Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfinv;
        Unary::Abs => Math::Fabs,
        Unary::Round => Math::Rint,
        Unary::Neg => return gpu::Unary::Neg,
        Unary::Sign => return gpu::Unary::Sign,
        Unary::Not => return gpu::Unary::Not,
        Unary::Sigmoid => return gpu::Unary::Sigmoid,
        Unary::Relu => return gpu::Unary::Relu,
        Unary::Gelu => return gpu::Unary::Gelu,
        Unary::GeluTanh => return gpu::Unary::GeluTanh,
        Unary::Silu => return gpu::Unary::Silu,
    ))
}

pub(super) fn binary(function: Binary) -> gpu::Binary {
    alike!(function, Binary => gpu::Binary: Add Sub Mul Div FloorDiv Rem Pow Atan2 Max Min Eq Ne Lt Le And Or Xor Shl Shr;)
}

/// An elementwise primitive on these operands.
pub(super) fn operation(primitive: &Primitive, operands: &[usize]) -> Operation {
    match *primitive {
        Primitive::Unary(function) => Operation::Unary(unary(function), operands[0]),
        Primitive::Binary(function) => Operation::Binary(binary(function), operands[0], operands[1]),
        Primitive::Select(_) => Operation::Select(operands[0], operands[1], operands[2]),
        Primitive::Cast(_) => Operation::Cast(operands[0]),
        _ => unreachable!("{} isn't elementwise", primitive.name()),
    }
}

pub(super) fn reduction(reduction: Reduction) -> gpu::Reduction {
    let kind = if reduction.finds_position() { gpu::Reduction::Position } else { gpu::Reduction::Total };
    kind(binary(reduction.operator()))
}

/// With a norm's epsilon.
pub(super) fn rowwise(fused: Fused) -> Option<(Rowwise, f32)> {
    match fused {
        Fused::Softmax => Some((Rowwise::Softmax, 0.0)),
        Fused::LogSoftmax => Some((Rowwise::LogSoftmax, 0.0)),
        Fused::LayerNorm { eps } => Some((Rowwise::LayerNorm, eps as f32)),
        Fused::RmsNorm { eps } => Some((Rowwise::RmsNorm, eps as f32)),
        Fused::Rotate { .. } | Fused::Attention(_) => None,
    }
}

pub(super) fn role(role: Role) -> gpu::Role {
    alike!(role, Role => gpu::Role: Input Weight Output;)
}

pub(super) fn pooling(pooling: Pooling) -> gpu::Pooling {
    alike!(pooling, Pooling => gpu::Pooling: Max ArgMax MaxBackward Sum SumBackward;)
}

pub(super) fn slides(slides: &[Slide]) -> crate::Result<Vec<gpu::Slide>> {
    let resolved = |&Slide { input, kernel, output, stride, dilation, padding }| {
        let (input, kernel, output, padding) =
            (input.size()?, kernel.size()?, output.size()?, padding.size()?);
        Ok(gpu::Slide { input, kernel, output, stride, dilation, padding })
    };
    slides.iter().map(resolved).collect()
}
