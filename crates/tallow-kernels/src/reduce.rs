//! Reductions of a slice to one number, on the calling thread.

use crate::simd::{Pair, Simd, Vector, dispatch, enter, inlined};

/// The sum, added pairwise so that its error grows with the logarithm of the length.
pub fn sum(x: &[f32]) -> f32 {
    dispatch!(V => enter!(V, sum_of::<V>(x, inlined!(|x| x))))
}

/// The greatest element: NaN if any is, and -∞ if there are none.
pub fn max(x: &[f32]) -> f32 {
    dispatch!(V => {
        let maximum = inlined!(|a: Pair<V>, b| a.maximum(b));
        enter!(V, fold::<V>(x, f32::NEG_INFINITY, inlined!(|x| x), maximum))
    })
}

/// The least element: NaN if any is, and ∞ if there are none.
pub fn min(x: &[f32]) -> f32 {
    dispatch!(V => {
        let minimum = inlined!(|a: Pair<V>, b| a.minimum(b));
        enter!(V, fold::<V>(x, f32::INFINITY, inlined!(|x| x), minimum))
    })
}

/// Combines `term` of every element.
#[inline(always)]
pub(crate) fn fold<V: Simd>(
    x: &[f32],
    identity: f32,
    term: impl Fn(Pair<V>) -> Pair<V> + Copy,
    combine: impl Fn(Pair<V>, Pair<V>) -> Pair<V> + Copy,
) -> f32 {
    let lanes = Pair::<V>::LANES;
    let identity = Pair::splat(identity);
    let (mut even, mut odd) = (identity, identity);
    let mut chunks = x.chunks_exact(2 * lanes);
    for chunk in chunks.by_ref() {
        even = combine(even, term(Pair::read(chunk)));
        odd = combine(odd, term(Pair::read(&chunk[lanes..])));
    }
    for rest in chunks.remainder().chunks(lanes) {
        let count = Pair::splat(rest.len() as f32);
        even = combine(even, Pair::lane_indices().if_less(count, term(Pair::read_partial(rest)), identity));
    }
    combine(even, odd).reduce(combine)
}

/// The pairwise sum of `term` of every element.
#[inline(always)]
pub(crate) fn sum_of<V: Simd>(x: &[f32], term: impl Fn(Pair<V>) -> Pair<V> + Copy) -> f32 {
    let block_len = 128 * V::LANES;
    let add = inlined!(|a: Pair<V>, b: Pair<V>| a + b);
    if x.len() <= block_len {
        return fold(x, 0.0, term, add);
    }
    // Works like a binary counter: sums of equally many blocks merge as a carry does.
    let (mut pending, mut depth) = ([0.0; usize::BITS as usize], 0);
    for (index, block) in x.chunks(block_len).enumerate() {
        let mut sum = fold(block, 0.0, term, add);
        for _ in 0..index.trailing_ones() {
            depth -= 1;
            sum += pending[depth];
        }
        pending[depth] = sum;
        depth += 1;
    }
    pending[..depth].iter().rev().sum()
}

/// The sum of the products of two equally long slices.
#[inline(always)]
pub(crate) fn dot<V: Simd>(a: &[f32], b: &[f32]) -> f32 {
    let lanes = Pair::<V>::LANES;
    let (mut even, mut odd) = (Pair::<V>::zero(), Pair::<V>::zero());
    let (a_chunks, b_chunks) = (a.chunks_exact(2 * lanes), b[..a.len()].chunks_exact(2 * lanes));
    let (a_rest, b_rest) = (a_chunks.remainder(), b_chunks.remainder());
    for (a, b) in a_chunks.zip(b_chunks) {
        even = Pair::read(a).mul_add(Pair::read(b), even);
        odd = Pair::read(&a[lanes..]).mul_add(Pair::read(&b[lanes..]), odd);
    }
    if !a_rest.is_empty() {
        even = Pair::read_partial(a_rest).mul_add(Pair::read_partial(b_rest), even);
    }
    if a_rest.len() > lanes {
        odd = Pair::read_partial(&a_rest[lanes..]).mul_add(Pair::read_partial(&b_rest[lanes..]), odd);
    }
    (even + odd).reduce(inlined!(|a: Pair<V>, b: Pair<V>| a + b))
}
