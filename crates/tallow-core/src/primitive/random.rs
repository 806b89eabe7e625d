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
/// Inlined, it unrolls into straight code that a loop over counters vectorises.
#[inline(always)]
pub(crate) fn threefry(key: [u32; 2], counter: u64) -> [u32; 2] {
    #[inline(always)]
    fn four_rounds([mut a, mut b]: [u32; 2], rotations: [u32; 4], key: [u32; 2], step: u32) -> [u32; 2] {
        for rotation in rotations {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        [a.wrapping_add(key[0]), b.wrapping_add(key[1]).wrapping_add(step)]
    }

    const ODD: [u32; 4] = [13, 15, 26, 6];
    const EVEN: [u32; 4] = [17, 29, 16, 24];
    let [k0, k1, k2] = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let block = [((counter >> 32) as u32).wrapping_add(k0), (counter as u32).wrapping_add(k1)];
    let block = four_rounds(block, ODD, [k1, k2], 1);
    let block = four_rounds(block, EVEN, [k2, k0], 2);
    let block = four_rounds(block, ODD, [k0, k1], 3);
    let block = four_rounds(block, EVEN, [k1, k2], 4);
    four_rounds(block, ODD, [k2, k0], 5)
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
