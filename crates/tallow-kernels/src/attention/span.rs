//! One query of a few heads against a span of keys and values, which are read where they lie.
//!
//! Scores are stored key after key, each for all the heads, so a vector of them holds every head equally.

use crate::block::{Block, steps};
use crate::gemm::{Matrix, with_block};
use crate::math::exp_nonpositive;
use crate::memory::{CACHE_LINE, Scratch};
use crate::simd::{Element, MAX_LANES, Pair, Simd, Vector, enter, inlined, prefetch};

pub(super) struct Span<'a> {
    /// A row for each head.
    pub q: Block<'a>,
    /// At least one row, and each contiguous, as those of `v` are.
    pub k: Matrix<'a>,
    pub v: Matrix<'a>,
    /// A row for each head.
    pub bias: Option<Block<'a>>,
    pub scale: f32,
    /// The keys that this thread is likely to read next.
    pub next_keys: Matrix<'a>,
}

impl Span<'_> {
    /// Sets `results` to each head's weighted values, followed by its peak score and its sum of weights.
    ///
    /// There may be fewer heads than `HEADS`, which must divide a vector's lanes.
    pub fn attend<V: Simd, const HEADS: usize>(&self, results: &mut [f32]) {
        let ([heads, depth], keys, result_len) = (self.q.shape(), self.k.rows, self.v.cols + 2);
        let queries_len = HEADS * depth.next_multiple_of(V::LANES);
        let mut scratch = Scratch::new(queries_len + (keys * HEADS).next_multiple_of(V::LANES));
        let (queries, scores) = scratch.floats().split_at_mut(queries_len);
        queries.fill(0.0);
        self.q.pack::<V>(queries_len / HEADS, queries);

        // Each pass asks for what the other will read, so that memory never rests.
        let [values, next_keys] = [self.v, self.next_keys].map(Ahead::of);
        with_block!(self.k, k => enter!(V, score::<V, _, HEADS>(queries, self.scale, k, values, scores)));
        scores[keys * HEADS..].fill(f32::NEG_INFINITY);
        if let Some(bias) = self.bias {
            for (key, scores) in scores.chunks_exact_mut(HEADS).take(keys).enumerate() {
                (0..heads).for_each(|head| scores[head] += bias.get(head, key));
            }
        }
        let sums = enter!(V, exponentiate::<V, HEADS>(scores));
        with_block!(self.v, v => enter!(V, weigh::<Pair<V>, _, HEADS>(scores, v, next_keys, results)));
        for (result, sums) in results.chunks_exact_mut(result_len).zip(sums) {
            result[result_len - 2..].copy_from_slice(&sums);
        }
    }
}

/// Contiguous rows of any type, to be brought into cache.
#[derive(Clone, Copy)]
struct Ahead {
    start: *const u8,
    rows: usize,
    row_bytes: usize,
    stride_bytes: isize,
}

impl Ahead {
    fn of(matrix: Matrix) -> Ahead {
        fn of_block<E: Element>(block: Block<E>) -> Ahead {
            let ([rows, cols], size) = (block.shape(), size_of::<E>());
            let stride_bytes = block.strides()[0].wrapping_mul(size as isize);
            Ahead { start: block.at(0, 0).cast(), rows, row_bytes: cols * size, stride_bytes }
        }
        with_block!(matrix, block => of_block(block))
    }

    #[inline(always)]
    fn ask_for(self, row: usize) {
        if row < self.rows {
            let start = self.start.wrapping_offset(row as isize * self.stride_bytes);
            steps(0..self.row_bytes, CACHE_LINE).for_each(|line| prefetch(start.wrapping_add(line.start)));
        }
    }
}

/// Fills `scores`, repeating the last key to the end of a vector. `queries` is `HEADS` rows of whole vectors.
#[inline(always)]
fn score<V: Simd, E: Element, const HEADS: usize>(
    queries: &[f32],
    scale: f32,
    k: Block<E>,
    ahead: Ahead,
    scores: &mut [f32],
) {
    let ([keys, depth], together, width) = (k.shape(), V::LANES / HEADS, queries.len() / HEADS);
    assert!(k.has_contiguous_rows() && keys > 0 && depth <= width && width.is_multiple_of(V::LANES));
    for (first, scores) in (0..keys).step_by(together).zip(scores.chunks_exact_mut(V::LANES)) {
        (first..first + together).for_each(|key| ahead.ask_for(key));
        // A vector for each score, whose lanes are still to be added.
        let mut sums = [V::zero(); MAX_LANES];
        let mut add_terms = inlined!(|col: usize, count: usize| {
            for key in 0..together {
                // SAFETY: the row is one of the keys, and the columns are within it and within the queries.
                unsafe {
                    let features: V = Block::load(k.at((first + key).min(keys - 1), 0).add(col), count);
                    for head in 0..HEADS {
                        let (query, sum) = (queries.as_ptr().add(head * width + col), key * HEADS + head);
                        sums[sum] = V::load(query).mul_add(features, sums[sum]);
                    }
                }
            }
        });
        for vector in 0..depth / V::LANES {
            add_terms(vector * V::LANES, V::LANES);
        }
        if !depth.is_multiple_of(V::LANES) {
            add_terms(depth - depth % V::LANES, depth % V::LANES);
        }
        (V::row_sums(sums) * V::splat(scale)).write(scores);
    }
}

/// Turns scores into weights, and returns each head's peak score and sum of weights.
#[inline(always)]
fn exponentiate<V: Simd, const HEADS: usize>(scores: &mut [f32]) -> [[f32; 2]; HEADS] {
    // The lowest finite peak keeps the weights of masked keys at 0, where -∞ would make them NaN.
    let (mut peak, mut peaks) = (V::splat(f32::MIN), [0.0; MAX_LANES]);
    for scores in scores.chunks_exact(V::LANES) {
        peak = V::read(scores).greater_or(peak);
    }
    peak.write(&mut peaks);
    (HEADS..V::LANES).for_each(|lane| peaks[lane % HEADS] = peaks[lane % HEADS].max(peaks[lane]));
    (HEADS..V::LANES).for_each(|lane| peaks[lane] = peaks[lane % HEADS]);
    // Each head has a vector's worth of sums, so that its bits don't depend on how many heads are beside it.
    let mut totals = [V::zero(); HEADS];
    for scores in scores.chunks_mut(HEADS * V::LANES) {
        for (total, scores) in totals.iter_mut().zip(scores.chunks_exact_mut(V::LANES)) {
            let weights = exp_nonpositive(V::read(scores) - V::read(&peaks));
            weights.write(scores);
            *total = *total + weights;
        }
    }
    let totals = V::as_floats(&mut totals);
    std::array::from_fn(|head| [peaks[head], totals[head..].iter().step_by(HEADS).sum()])
}

/// Starts each head's result, which is two longer than a value, with its weighted sum of the values.
#[inline(always)]
fn weigh<W: Vector, E: Element, const HEADS: usize>(
    weights: &[f32],
    v: Block<E>,
    ahead: Ahead,
    results: &mut [f32],
) {
    let ([keys, depth], weights) = (v.shape(), weights.as_chunks::<HEADS>().0);
    assert!(v.has_contiguous_rows());
    for cols in steps(0..depth, W::LANES) {
        let mut sums = [W::zero(); HEADS];
        for (key, weights) in weights[..keys].iter().enumerate() {
            if cols.start == 0 {
                ahead.ask_for(key);
            }
            // SAFETY: these columns of this row are in the block.
            let values: W = unsafe { Block::load(v.at(key, 0).add(cols.start), cols.len()) };
            for head in 0..HEADS {
                sums[head] = W::splat_factor(weights[head]).mul_add(values, sums[head]);
            }
        }
        for (head, sum) in sums.into_iter().enumerate() {
            if let Some(result) = results.get_mut(head * (depth + 2)..(head + 1) * (depth + 2)) {
                sum.write_partial(&mut result[cols.clone()]);
            }
        }
    }
}
