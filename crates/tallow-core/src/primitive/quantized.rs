//! Block-quantized values. The blocks are `u8`, and each row of them encodes a row of values.

use super::{Batch, Rules, Tangents, Transposition};
use crate::error::{bail, ensure};
use crate::shape::Spec;
use crate::{DType, Dim, QType, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quantized {
    Encode(QType),
    Decode(QType),
    /// `f32` rows `[.., k]` times the transpose of the `[n, k]` matrix that the second input encodes. A back end
    /// may first round each 32 of a row's values to 8 bits.
    Project(QType),
    /// `[.., n]` times that matrix itself, without rounding: the transpose of `Project`.
    BackProject(QType),
}

impl Quantized {
    pub fn qtype(self) -> QType {
        let (Self::Encode(qtype) | Self::Decode(qtype) | Self::Project(qtype) | Self::BackProject(qtype)) =
            self;
        qtype
    }

    /// How many values a row of these blocks holds.
    fn values_in(self, blocks: &Spec) -> Result<Dim> {
        let (qtype, Spec { shape, dtype }) = (self.qtype(), blocks);
        ensure!(*dtype == DType::U8, DType, "blocks are u8, not {dtype}");
        let count = whole_blocks(blocks, qtype.block_bytes())?;
        let Some(count) = count else { bail!(Shape, "rows of {shape} aren't whole blocks of {qtype}") };
        Ok(count * qtype.block_len())
    }
}

/// How many blocks of `len` the last axis is, if it is whole ones.
fn whole_blocks(spec: &Spec, len: usize) -> Result<Option<Dim>> {
    let Some(&last) = spec.shape.last() else { return Ok(None) };
    Ok((last / len * len).equals(last)?.then_some(last / len))
}

impl Rules for Quantized {
    fn name(&self) -> &'static str {
        match self {
            Self::Encode(_) => "quantize",
            Self::Decode(_) => "dequantize",
            Self::Project(_) => "qmatmul",
            Self::BackProject(_) => "qmatmul_backward",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let is_product = matches!(self, Self::Project(_) | Self::BackProject(_));
        ensure!(inputs.len() == 1 + usize::from(is_product), InvalidInput, "wrong number of inputs");
        let Spec { shape, dtype } = inputs[0];
        let (last, dtype) = match *self {
            Self::Encode(qtype) => {
                ensure!(
                    tallow_kernels::quant::can_encode(qtype),
                    Unsupported,
                    "{qtype} can be read but not made"
                );
                ensure!(dtype.is_float(), DType, "only floats can be quantized, not {dtype}");
                let len = qtype.block_len();
                let Some(count) = whole_blocks(inputs[0], len)? else {
                    bail!(
                        Shape,
                        "{qtype} needs rows that are a multiple of {len}, which those of {shape} aren't"
                    )
                };
                (count * qtype.block_bytes(), DType::U8)
            }
            Self::Decode(_) => (self.values_in(inputs[0])?, DType::F32),
            Self::Project(_) | Self::BackProject(_) => {
                ensure!(inputs[1].shape.len() == 2, Shape, "the weights aren't a matrix");
                ensure!(*dtype == DType::F32, DType, "not defined for {dtype}");
                let (n, k) = (inputs[1].shape[0], self.values_in(inputs[1])?);
                let (inner, outer) = if let Self::Project(_) = self { (k, n) } else { (n, k) };
                let fits = shape.last().map_or(Ok(false), |last| last.equals(inner))?;
                ensure!(fits, Shape, "{shape} by weights of [{n}, {k}]: the last size isn't {inner}");
                (outer, DType::F32)
            }
        };
        let shape = shape.with(shape.len() - 1, last);
        shape.validate()?;
        Ok(Spec { shape, dtype })
    }

    // Only the products have both a float input and a float output.
    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let other = if let Self::Project(qtype) = *self {
            Self::BackProject(qtype)
        } else {
            Self::Project(self.qtype())
        };
        let given = Tensor::apply(other, &[cotangent, &linear.inputs[1]])?;
        linear.give(0, || given);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let [_, blocks] = batch.inputs else { return batch.through(*self) };
        let x = batch.spread(0);
        if !batch.is_batched[1] {
            return Tensor::apply(*self, &[&x, blocks]);
        }
        let matrices = Tensor::apply(Self::Decode(self.qtype()), &[blocks])?;
        let matrices = if let Self::Project(_) = self { matrices.t() } else { matrices };
        let rows = &x.sizes()?[1..x.rank() - 1];
        let product = x.reshape([batch.size, rows.iter().copied().product(), x.dim(-1)]).matmul(&matrices);
        Ok(product.reshape(x.sizes()?.with(x.rank() - 1, product.dim(-1))))
    }
}
