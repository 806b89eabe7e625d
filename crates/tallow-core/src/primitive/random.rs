//! Random bits as a pure function of a key and a counter.

use super::{Batch, Rules, Tangents};
use crate::shape::Spec;
use crate::{DType, Dim, Result, Tensor};

/// `[batch.., count]` random words from `u32` keys `[batch.., 2]` and `i64` first counters `[batch..]`.
///
/// Words `2i` and `2i + 1` are the [`threefry`] block of the first counter plus `i`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RandomBits {
    pub count: Dim,
    /// Whether each word is given as its [`fraction`](RandomBits::fraction), which spares dropout two passes.
    pub as_fractions: bool,
}

impl RandomBits {
    /// A word's top 24 bits as a number in `[0, 1)`.
    #[inline]
    pub fn fraction(word: u32) -> f32 {
        (word >> 8) as i32 as f32 / (1 << 24) as f32
    }
}

/// The Threefry-2x32 cipher with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
/// It fills `firsts` and `seconds` with the two words of the blocks of consecutive counters.
///
/// Each round waits for the one before, so a few at a time run over all the blocks, in loops that vectorise.
pub(crate) fn threefry(key: [u32; 2], counter: u64, firsts: &mut [u32], seconds: &mut [u32]) {
    #[inline(always)]
    fn four_rounds(firsts: &mut [u32], seconds: &mut [u32], rotations: [u32; 4], added: [u32; 2]) {
        for (a, b) in firsts.iter_mut().zip(seconds) {
            for rotation in rotations {
                *a = a.wrapping_add(*b);
                *b = b.rotate_left(rotation) ^ *a;
            }
            (*a, *b) = (a.wrapping_add(added[0]), b.wrapping_add(added[1]));
        }
    }

    for (index, (a, b)) in firsts.iter_mut().zip(&mut *seconds).enumerate() {
        let counter = counter.wrapping_add(index as u64);
        (*a, *b) = (key[0].wrapping_add((counter >> 32) as u32), key[1].wrapping_add(counter as u32));
    }
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    for step in 1..=5 {
        let added = [keys[step % 3], keys[(step + 1) % 3].wrapping_add(step as u32)];
        match step % 2 {
            1 => four_rounds(firsts, seconds, [13, 15, 26, 6], added),
            _ => four_rounds(firsts, seconds, [17, 29, 16, 24], added),
        }
    }
}

impl Rules for RandomBits {
    fn name(&self) -> &'static str {
        "random_bits"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let shape = inputs[0].shape.with(inputs[0].shape.len() - 1, self.count);
        shape.validate()?;
        Ok(Spec { shape, dtype: if self.as_fractions { DType::F32 } else { DType::U32 } })
    }

    fn jvp(&self, _: &Tangents) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}
