//! Parts of weights, for models that are spread over the ranks of a [`Group`](tallow_core::Group).

mod split;

use std::ops::Range;

use tallow_core::internal::own_part;
use tallow_core::{QTensor, Result, Tensor, Weight};

use crate::checks::ensure;
pub use split::Split;

/// A slice of a tensor along one axis, for [`Weights::shard`](crate::Weights::shard).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) axis: usize,
    part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Even { rank: usize, ranks: usize },
    Range { offset: usize, len: usize },
}

impl Shard {
    /// The part of `rank` when `axis` is split among `ranks`. If it doesn't divide, the first ranks get one more.
    /// The last axis of a quantized tensor is split in whole blocks.
    pub fn even(axis: usize, rank: usize, ranks: usize) -> Shard {
        Shard { axis, part: Part::Even { rank, ranks } }
    }

    /// `len` places of `axis`, from `offset` on. On the last axis of a quantized tensor, both must be whole blocks.
    pub fn range(axis: usize, offset: usize, len: usize) -> Shard {
        Shard { axis, part: Part::Range { offset, len } }
    }

    /// The places that it takes of a weight.
    fn places(self, weight: &Weight) -> Result<Range<usize>> {
        let (shape, axis) = (weight.shape()?, self.axis);
        ensure!(axis < shape.len(), Shape, "the shape {shape:?} has no axis {axis} to shard");
        let block = self.block_of(weight).0;
        match self.part {
            Part::Even { rank, ranks } => {
                ensure!(rank < ranks, InvalidInput, "there is no rank {rank} among {ranks}");
                let blocks = even_part(shape[axis] / block, rank, ranks);
                Ok(blocks.start * block..blocks.end * block)
            }
            Part::Range { offset, len } => {
                let end = offset.saturating_add(len);
                ensure!(
                    end <= shape[axis],
                    Shape,
                    "the shard {offset}..{end} is past axis {axis} of {shape:?}"
                );
                let is_whole = offset.is_multiple_of(block) && len.is_multiple_of(block);
                ensure!(
                    is_whole,
                    Shape,
                    "the shard {offset}..{end} cuts through quantized blocks of {block}"
                );
                Ok(offset..end)
            }
        }
    }

    /// How many places of the axis are stored together, and in how many stored elements.
    fn block_of(self, weight: &Weight) -> (usize, usize) {
        let along_blocks = weight.as_quantized().filter(|quantized| self.axis + 1 == quantized.shape().len());
        along_blocks
            .map_or((1, 1), |quantized| (quantized.qtype().block_len(), quantized.qtype().block_bytes()))
    }

    pub(crate) fn cut(self, weight: &Weight) -> Result<Weight> {
        let (places, (block, stored)) = (self.places(weight)?, self.block_of(weight));
        let cut = |whole: &Tensor| {
            own_part(&whole.narrow(self.axis, places.start / block * stored, places.len() / block * stored))
        };
        let Some(quantized) = weight.as_quantized() else {
            return cut(&weight.to_tensor()).map(Weight::from);
        };
        let mut shape = quantized.shape().to_vec();
        shape[self.axis] = places.len();
        QTensor::from_blocks(cut(quantized.blocks())?, quantized.qtype(), &shape).map(Weight::from)
    }
}

/// The places that `rank` gets of `count`. The first ranks get one more than the others.
pub(crate) fn even_part(count: usize, rank: usize, ranks: usize) -> Range<usize> {
    let start = |rank: usize| rank * (count / ranks) + rank.min(count % ranks);
    start(rank)..start(rank + 1)
}
