//! Random bits. Each word depends on its position alone, so threads can share them in any way.

use super::lanes::BLOCK;
use super::{dense_copy, split};
use crate::Result;
use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::primitive::{RandomBits, threefry};

/// About how many elements could be copied in the time that one word takes.
const COST: usize = 4;

/// A piece of `BLOCK` words may start in the middle of a pair.
const MAX_BLOCKS: usize = BLOCK / 2 + 1;

pub(super) fn random_bits(bits: RandomBits, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    let (keys, firsts) = (dense_copy(inputs.remove(0))?, dense_copy(inputs.remove(0))?);
    let keys = keys.as_dense::<[u32; 2]>().unwrap_or_default();
    let (firsts, width) = (firsts.as_dense::<u64>().unwrap_or_default(), bits.count.size()?);
    Array::build(kernel.dtype, kernel.shape, |out: &mut [u32]| {
        split(out, 1, COST, |mut position, mut out| {
            let mut scratch = [[0; 2]; MAX_BLOCKS];
            while !out.is_empty() {
                let (row, column) = (position / width, position % width);
                let (piece, rest) = out.split_at_mut(out.len().min(width - column).min(BLOCK));
                let blocks = &mut scratch[..(column % 2 + piece.len()).div_ceil(2)];
                encrypt(keys[row], firsts[row].wrapping_add(column as u64 / 2), blocks);
                let words = &blocks.as_flattened()[column % 2..][..piece.len()];
                if bits.as_fractions {
                    piece
                        .iter_mut()
                        .zip(words)
                        .for_each(|(out, &word)| *out = RandomBits::fraction(word).to_bits());
                } else {
                    piece.copy_from_slice(words);
                }
                (position, out) = (position + piece.len(), rest);
            }
        });
    })
}

fn encrypt(key: [u32; 2], counter: u64, blocks: &mut [[u32; 2]]) {
    let [firsts, seconds] = &mut [[0; MAX_BLOCKS]; 2];
    threefry(key, counter, &mut firsts[..blocks.len()], &mut seconds[..blocks.len()]);
    blocks.iter_mut().zip(firsts.iter().zip(seconds)).for_each(|(block, (a, b))| *block = [*a, *b]);
}
