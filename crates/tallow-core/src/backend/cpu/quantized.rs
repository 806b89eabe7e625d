//! Encoding and decoding blocks, and products with them.

use std::sync::Arc;

use smallvec::SmallVec;
use tallow_kernels::qgemm::{self, Blocks, PackedBlocks, Target};
use tallow_kernels::{convert, gemm, quant};

use super::elementwise::cast;
use super::matmul::{PerStage, Prepared, matmul, prepare};
use super::{dense_copy, split};
use crate::array::Array;
use crate::backend::{Epilogue, Inputs, Kernel, Stage};
use crate::primitive::Quantized;
use crate::{DType, QType, Result};

/// The most values in a block.
const MAX_BLOCK_LEN: usize = 256;

pub(super) fn run(quantized: Quantized, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    if kernel.shape.contains(&0) {
        return Array::stale(kernel.dtype, kernel.shape);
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
    let x = dense_copy(inputs.remove(0))?;
    let projection = Projection::take(qtype, &x, kernel.epilogue, inputs)?;
    Array::build(DType::F32, kernel.shape, |out: &mut [f32]| {
        let (x, epilogue) = (x.as_dense().unwrap_or_default(), projection.epilogue());
        match qgemm::can_pack(qtype) {
            true => {
                qgemm::multiply(x, &mut [Target { weights: &projection.packed(), epilogue: &epilogue, out }])
            }
            false => qgemm::multiply_decoded(x, projection.blocks(), &epilogue, out),
        }
    })
}

/// Several products of the same rows. The inputs are those rows, and then each one's weights and addends.
#[derive(Clone, Debug)]
pub(crate) struct Siblings {
    pub qtype: QType,
    pub epilogues: Vec<Epilogue>,
}

impl Siblings {
    pub fn takes(qtype: QType) -> bool {
        qgemm::can_pack(qtype)
    }

    pub fn run(&self, inputs: &mut Inputs, results: &mut [Array]) -> Result<()> {
        let (x, mut projections) = (dense_copy(inputs.remove(0))?, Few::new());
        if x.count() == 0 {
            return Ok(());
        }
        for epilogue in &self.epilogues {
            projections.push(Projection::take(self.qtype, &x, epilogue, inputs)?);
        }
        let operands: Few<_> = projections.iter().map(|each| (each.packed(), each.epilogue())).collect();
        let targets = (operands.iter().zip(results)).map(|((weights, epilogue), result)| Target {
            weights,
            epilogue,
            out: result.elements_mut(),
        });
        qgemm::multiply(x.as_dense().unwrap_or_default(), &mut targets.collect::<Few<_>>());
        Ok(())
    }
}

type Few<T> = SmallVec<[T; 4]>;

/// The operands of a product, but for its rows.
struct Projection {
    qtype: QType,
    weights: Array,
    depth: usize,
    stages: PerStage<Prepared>,
}

impl Projection {
    fn take(qtype: QType, x: &Array, epilogue: &[Stage], inputs: &mut Inputs) -> Result<Projection> {
        let (weights, depth) = (dense_copy(inputs.remove(0))?, x.shape()[x.layout.rank() - 1]);
        Ok(Projection { qtype, weights, depth, stages: prepare(epilogue, || inputs.remove(0))? })
    }

    fn blocks(&self) -> Blocks<'_> {
        let bytes = self.weights.as_dense().unwrap_or_default();
        Blocks { kind: self.qtype, bytes, rows: self.weights.shape()[0], cols: self.depth }
    }

    fn packed(&self) -> Arc<PackedBlocks> {
        self.weights.buffer.packed_blocks(self.weights.layout.offset, self.blocks())
    }

    fn epilogue(&self) -> PerStage<gemm::Epilogue<'_>> {
        self.stages.iter().map(Prepared::whole).collect()
    }
}
