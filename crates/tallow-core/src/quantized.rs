//! Quantized tensors.

use std::fmt;

use crate::error::ensure;
use crate::primitive::Quantized;
use crate::tensor::{op, within};
use crate::{DType, QType, Result, Tensor, Tree};

/// Values stored as blocks of one of GGML's types, each block a run of the last axis.
///
/// It is as cheap to clone and as lazy as a [`Tensor`]. As a [`Tree`] it is its bytes, and gets no gradient.
///
/// ```
/// # use tallow_core::*;
/// let weight = QTensor::quantize(&Tensor::ones([3, 64], DType::F32), QType::Q4_0)?;
/// assert_eq!((weight.shape(), weight.blocks().shape()?), (&[3, 64][..], vec![3, 36]));
/// let outputs = weight.project(&Tensor::ones([64], DType::F32));
/// assert_eq!(outputs.round().to_vec::<f32>()?, [64.0; 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone)]
pub struct QTensor {
    #[tree(static)]
    pub(crate) encoding: Encoding,
    #[tree(flatten)]
    pub(crate) blocks: Tensor,
}

/// Comes just before the blocks in a walk over a tree.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Encoding {
    qtype: QType,
    shape: Vec<usize>,
}

impl QTensor {
    /// The values of `shape` that these `u8` blocks encode, in row-major order.
    pub fn from_blocks(blocks: Tensor, qtype: QType, shape: &[usize]) -> Result<QTensor> {
        let (len, given, dtype) = (qtype.block_len(), blocks.count().size()?, blocks.dtype());
        ensure!(dtype == DType::U8, DType, "blocks are u8, not {dtype}");
        let is_whole = shape.last().is_some_and(|last| last.is_multiple_of(len));
        ensure!(
            is_whole,
            Shape,
            "{qtype} needs rows that are a multiple of {len}, which those of {shape:?} aren't"
        );
        crate::shape::shape_of(shape)?.validate()?;
        let mut stored = shape.to_vec();
        stored[shape.len() - 1] = shape[shape.len() - 1] / len * qtype.block_bytes();
        let needed = stored.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        ensure!(given == needed, Shape, "{qtype}{shape:?} takes {needed} bytes, not {given}");
        let blocks = blocks.reshape(&stored[..]);
        blocks.check()?;
        Ok(QTensor { encoding: Encoding { qtype, shape: shape.to_vec() }, blocks })
    }

    /// The nearest that `qtype` comes to a float tensor, whose last axis must be whole blocks.
    #[track_caller]
    pub fn quantize(tensor: &Tensor, qtype: QType) -> Result<QTensor> {
        let blocks = within("quantize", || Tensor::apply(Quantized::Encode(qtype), &[tensor]))?;
        Ok(QTensor { encoding: Encoding { qtype, shape: tensor.shape()? }, blocks })
    }

    /// How the blocks are encoded.
    pub fn qtype(&self) -> QType {
        self.encoding.qtype
    }

    /// The shape of the values.
    pub fn shape(&self) -> &[usize] {
        &self.encoding.shape
    }

    /// The bytes, as files hold them. The last axis is a row's blocks.
    pub fn blocks(&self) -> &Tensor {
        &self.blocks
    }

    /// The values, as `f32`.
    #[track_caller]
    pub fn dequantize(&self) -> Tensor {
        op("dequantize", || self.decode(&self.blocks))
    }

    /// `x · selfᵀ`, from `[.., inputs]` to `[.., outputs]`, for a matrix `[outputs, inputs]`.
    ///
    /// As in llama.cpp, the common types round each 32 inputs to 8 bits and multiply integers. An `f64` input
    /// is never rounded, and nor is the gradient that flows back to `x`.
    #[track_caller]
    pub fn project(&self, x: &Tensor) -> Tensor {
        op("qmatmul", || {
            let dtype = x.dtype().or_f32();
            if dtype.widened() != DType::F32 {
                return Ok(x.matmul(&self.dequantize().t()));
            }
            Ok(Tensor::apply(Quantized::Project(self.qtype()), &[&x.cast(DType::F32), &self.blocks])?
                .cast(dtype))
        })
    }

    /// The rows of this `[rows, width]` table at integer `ids`, as `f32` `[ids.., width]`. Only they are decoded.
    #[track_caller]
    pub fn embedding(&self, ids: &Tensor) -> Tensor {
        op("embedding", || self.decode(&self.blocks.embedding(ids, None)))
    }

    fn decode(&self, blocks: &Tensor) -> Result<Tensor> {
        Tensor::apply(Quantized::Decode(self.qtype()), &[blocks])
    }
}

impl fmt::Debug for QTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QTensor({}{:?})", self.qtype(), self.shape())
    }
}
