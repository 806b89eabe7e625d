//! Primitives to and from JSON. The one table serves both ways, and must cover every primitive to compile.

use std::sync::Arc;

use serde_json::{Value, json};

use super::attributes::{Attribute, Sizes, text, unexpected};
use crate::Result;
use crate::error::bail;
use crate::graph::Op::{self, One, Several};
use crate::primitive::spatial::{Conv, Pool, Spatial, Trellis};
use crate::primitive::*;

/// Each line is an op's name, its attributes, and a pattern that is also the expression that builds it.
macro_rules! table {
    ($visibility:vis $write:ident, $read:ident for $type:ty { $($name:literal ($($field:ident),*) => [$($form:tt)*],)* } else |$op:ident| { $($others:tt)* }) => {
        $visibility fn $write($op: &$type) -> Result<Value> {
            match $op {
                $($($form)* => Ok(json!({ "op": $name $(, stringify!($field): $field.write())* })),)*
                $($others)*
            }
        }

        fn $read(step: &Value, sizes: &Sizes) -> Result<$type> {
            match text(&step["op"])? {
                $($name => {
                    $(let $field = Attribute::read(&step[stringify!($field)], sizes)?;)*
                    Ok($($form)*)
                })*
                _ => Err(unexpected("an op that this release knows", &step["op"])),
            }
        }
    };
}

table!(write_fused, read_fused for Fused {
    "softmax" () => [Fused::Softmax],
    "log_softmax" () => [Fused::LogSoftmax],
    "layer_norm" (eps) => [Fused::LayerNorm { eps }],
    "rms_norm" (eps) => [Fused::RmsNorm { eps }],
    "rotate" (interleaved) => [Fused::Rotate { interleaved }],
    "attention" (scale, causal, has_bias, has_segments) => [Fused::Attention(Attention { scale, causal, has_bias, has_segments })],
} else |fused| {});

table!(pub(super) write_op, read_plain for Op {
    "fill" (element, dtype, shape) => [One(Primitive::Source(Source::Fill { element, dtype, shape }))],
    "iota" (length) => [One(Primitive::Source(Source::Iota(length)))],
    "size" (size) => [One(Primitive::Source(Source::Size(size)))],
    "alias" () => [One(Primitive::Identity(Identity::Alias))],
    "contiguous" () => [One(Primitive::Identity(Identity::Contiguous))],
    "weight" () => [One(Primitive::Identity(Identity::Weight))],
    "stop_gradient" () => [One(Primitive::Identity(Identity::StopGradient))],
    "barrier" () => [One(Primitive::Identity(Identity::Barrier))],
    "unary" (function) => [One(Primitive::Unary(function))],
    "binary" (function) => [One(Primitive::Binary(function))],
    "select" () => [One(Primitive::Select(Select))],
    "cast" (dtype) => [One(Primitive::Cast(Cast(dtype)))],
    "bitcast" (dtype) => [One(Primitive::Bitcast(Bitcast(dtype)))],
    "reduce" (reduction, axes) => [One(Primitive::Reduce(Reduce { reduction, axes }))],
    "scan" (function) => [One(Primitive::Scan(function))],
    "argsort" (descending, count) => [One(Primitive::ArgSort(ArgSort { descending, count }))],
    "search" (after_equals) => [One(Primitive::Search(Search { after_equals }))],
    "random_bits" (count, as_fractions) => [One(Primitive::RandomBits(RandomBits { count, as_fractions }))],
    "reshape" (shape) => [One(Primitive::View(View::Reshape(shape)))],
    "permute" (order) => [One(Primitive::View(View::Permute(order)))],
    "broadcast" (shape) => [One(Primitive::View(View::Broadcast(shape)))],
    "slice" (axis, start, length, step) => [One(Primitive::View(View::Slice { axis, start, length, step }))],
    "windows" (axis, size, step) => [One(Primitive::View(View::Windows { axis, size, step }))],
    "concat" (axis) => [One(Primitive::Concat(Concat { axis }))],
    "slice_update" (axis, start, step) => [One(Primitive::SliceUpdate(SliceUpdate { axis, start, step }))],
    "gather" (axis) => [One(Primitive::Gather(Gather { axis }))],
    "scatter" (axis, combine) => [One(Primitive::Scatter(Scatter { axis, combine }))],
    "matmul" () => [One(Primitive::Matmul(Matmul))],
    "quantize" (qtype) => [One(Primitive::Quantized(Quantized::Encode(qtype)))],
    "dequantize" (qtype) => [One(Primitive::Quantized(Quantized::Decode(qtype)))],
    "qmatmul" (qtype) => [One(Primitive::Quantized(Quantized::Project(qtype)))],
    "qmatmul_backward" (qtype) => [One(Primitive::Quantized(Quantized::BackProject(qtype)))],
    "conv" (gives, slides, groups, depth) => [One(Primitive::Spatial(Spatial::Conv(Conv { gives, slides, groups, depth })))],
    "pool" (pooling, slides, is_adaptive) => [One(Primitive::Spatial(Spatial::Pool(Pool { pooling, slides, is_adaptive })))],
    "trellis" (in_logs) => [One(Primitive::Spatial(Spatial::Trellis(Trellis { in_logs })))],
    "fft" (inverse) => [Several(Multi::Fft(Fft { inverse }))],
    "linalg" (function) => [Several(Multi::Linalg(function))],
} else |op| {
    // A file doesn't choose a device: that is up to whoever runs it.
    One(Primitive::Identity(Identity::Transfer(_))) => Ok(json!({ "op": "alias" })),
    One(Primitive::Collective(_)) => {
        bail!(Unsupported, "`{}` needs this job's other ranks, which a file can't hold", op.name())
    }
    One(Primitive::Fused(fused)) => write_fused(fused),
    Several(Multi::Backward(backward)) => {
        let wanted: Vec<_> = (0..8).filter(|&input| backward.wants(input)).collect();
        Ok(json!({ "op": "backward", "of": write_fused(&backward.of)?, "wanted": wanted }))
    }
    Several(Multi::Overridden(overridden)) => Ok(json!({ "op": "no_derivative", "ignored": overridden.input_count })),
    Several(Multi::Custom(_) | Multi::Pullback(_)) | Op::Product(_) | Op::Chain(_) | Op::Convolutions(_) | Op::Siblings(_) => {
        bail!(Unsupported, "`{}` is computed by code of its own, which a file can't hold", op.name())
    }
});

pub(super) fn read_op(step: &Value, sizes: &Sizes) -> Result<Op> {
    Ok(match text(&step["op"])? {
        "softmax" | "log_softmax" | "layer_norm" | "rms_norm" | "rotate" | "attention" => {
            One(read_fused(step, sizes)?.into())
        }
        "backward" => {
            let wanted = Vec::<usize>::read(&step["wanted"], sizes)?;
            let flags: [bool; 8] = std::array::from_fn(|input| wanted.contains(&input));
            Several(Backward::new(read_fused(&step["of"], sizes)?, &flags).into())
        }
        "no_derivative" => {
            let derivative = Arc::new(Derivative { jvp: None, vjp: None });
            Several(Overridden { input_count: usize::read(&step["ignored"], sizes)?, derivative }.into())
        }
        _ => read_plain(step, sizes)?,
    })
}
