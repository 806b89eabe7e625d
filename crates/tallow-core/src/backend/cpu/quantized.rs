//! Encoding and decoding blocks, and products with them.

use smallvec::SmallVec;
use tallow_kernels::qgemm::{self, Blocks};
use tallow_kernels::{convert, quant};

use super::elementwise::cast;
use super::matmul::{Prepared, matmul, prepare};
use super::{dense_copy, split};
use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::primitive::Quantized;
use crate::{DType, QType, Result};

/// The most values in a block.
const MAX_BLOCK_LEN: usize = 256;

pub(super) fn run(quantized: Quantized, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    if kernel.shape.contains(&0) {
        return Array::build(kernel.dtype, kernel.shape, |_: &mut [u8]| ());
    }
    match quantized {
        Quantized::Encode(qtype) => encode(qtype, inputs.remove(0), kernel.shape),
        Quantized::Decode(qtype) => decode(qtype, inputs.remove(0), kernel.shape),
        Quantized::Project(qtype) if inputs[1].count() > 0 => project(qtype, kernel, inputs),
        Quantized::Project(qtype) | Quantized::BackProject(qtype) => {
            let (inner, outer) =
                (inputs[0].shape()[kernel.shape.len() - 1], kernel.shape[kernel.shape.len() - 1]);
            inputs[1] = decode(qtype, inputs[1].clone(), &[inner, outer])?;
            matmul(inputs, kernel.epilogue, kernel.shape)
        }
    }
}

fn encode(qtype: QType, x: Array, shape: &[usize]) -> Result<Array> {
    let x = dense_copy(if x.dtype.is_half() { x } else { cast(x, DType::F32)? })?;
    let (len, bytes) = (qtype.block_len(), qtype.block_bytes());
    let encode_blocks = |first: usize, out: &mut [u8]| {
        let mut widened = [0.0; MAX_BLOCK_LEN];
        for (index, out) in out.chunks_mut(MAX_BLOCK_LEN / len * bytes).enumerate() {
            let (start, values) =
                (first * len + index * MAX_BLOCK_LEN, &mut widened[..out.len() / bytes * len]);
            let range = start..start + values.len();
            match x.dtype {
                DType::F16 => convert::f16_to_f32(&x.as_dense().unwrap_or_default()[range], values),
                DType::BF16 => convert::bf16_to_f32(&x.as_dense().unwrap_or_default()[range], values),
                _ => values.copy_from_slice(&x.as_dense().unwrap_or_default()[range]),
            }
            quant::encode(qtype, values, out);
        }
    };
    let blocks = Array::build(DType::U8, shape, |out| split(out, bytes, len, encode_blocks))?;
    x.buffer.release(0..x.buffer.bytes().len());
    Ok(blocks)
}

fn decode(qtype: QType, blocks: Array, shape: &[usize]) -> Result<Array> {
    let (blocks, len, bytes) = (dense_copy(blocks)?, qtype.block_len(), qtype.block_bytes());
    let blocks = blocks.as_dense().unwrap_or_default();
    Array::build(DType::F32, shape, |out| {
        split(out, len, len, |first, out| {
            quant::decode(qtype, &blocks[first * bytes..][..out.len() / len * bytes], out);
        });
    })
}

fn project(qtype: QType, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    let (x, weights) = (dense_copy(inputs.remove(0))?, dense_copy(inputs.remove(0))?);
    let (stages, last) = (prepare(kernel.epilogue, inputs)?, kernel.shape.len() - 1);
    let bytes = weights.as_dense().unwrap_or_default();
    let blocks = Blocks { kind: qtype, bytes, rows: kernel.shape[last], cols: x.shape()[last] };
    Array::build(DType::F32, kernel.shape, |out: &mut [f32]| {
        let epilogue: SmallVec<[_; 4]> = stages.iter().map(Prepared::whole).collect();
        let x = x.as_dense().unwrap_or_default();
        match qgemm::can_pack(qtype) {
            true => qgemm::multiply(
                x,
                &weights.buffer.packed_blocks(weights.layout.offset, blocks),
                &epilogue,
                out,
            ),
            false => qgemm::multiply_decoded(x, blocks, &epilogue, out),
        }
    })
}
