//! Attention for one query at a time, as in decoding, where the time goes on reading keys and values.
//!
//! A task reads a span of one head's keys and values once, for all the query heads that share them. The spans'
//! results are then merged in order.

use std::ops::Range;

use super::{Attention, PARALLEL_WORK};
use crate::block::{even_step, step};
use crate::gemm::{Elements, Matrix, Rhs, gemm_with};
use crate::map::Source;
use crate::memory::Scratch;
use crate::pool;
use crate::rows::{exponentiate, peak, scale};
use crate::simd::{Pair, Simd, Vector, enter};

const SPAN_KEYS: usize = 256;

/// Whether so few queries would leave most lanes of the tiled kernel idle.
pub(super) fn suits(problem: &Attention) -> bool {
    problem.queries <= 2 && problem.segments.is_none()
}

pub(super) fn attend<V: Simd>(problem: &Attention, out: &mut [f32]) {
    let &Attention { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = problem;
    let (sharing, span_keys) = (heads / kv_heads, even_step(keys, SPAN_KEYS, Pair::<V>::LANES));
    let (spans, part_len) = (keys.div_ceil(span_keys).max(1), sharing * (value_depth + 2));
    let mut scratch = Scratch::new(batch * queries * kv_heads * spans * part_len);
    let task = |start: usize, part: &mut [f32]| {
        let (span, group) = (start / part_len % spans, start / part_len / spans);
        let query = group / kv_heads % queries;
        let visible = if problem.causal { (keys + query + 1).saturating_sub(queries) } else { keys };
        let place = [group / kv_heads / queries, group % kv_heads, query];
        attend_to_span::<V>(problem, place, step(span, span_keys, visible), part);
    };
    // Reading a key takes as long as multiplying it by several queries.
    let pairs = [batch, queries, kv_heads, keys, sharing.max(4)];
    if pairs.into_iter().fold(depth + value_depth, usize::saturating_mul) < PARALLEL_WORK {
        scratch
            .floats()
            .chunks_mut(part_len)
            .enumerate()
            .for_each(|(index, part)| task(index * part_len, part));
    } else {
        pool::for_each_chunk(scratch.floats(), part_len, task);
    }
    for (parts, out) in scratch.floats().chunks(spans * part_len).zip(out.chunks_mut(sharing * value_depth)) {
        for (head, out) in out.chunks_mut(value_depth).enumerate() {
            let spans = parts.chunks(part_len).map(|part| {
                let sums = &part[sharing * value_depth + 2 * head..];
                (&part[head * value_depth..], sums[0], sums[1])
            });
            merge(spans, out);
        }
    }
}

/// One head's result from each span's weighted values, peak score and sum of weights.
fn merge<'a>(spans: impl Iterator<Item = (&'a [f32], f32, f32)> + Clone, out: &mut [f32]) {
    let (highest, mut total) = (spans.clone().fold(f32::MIN, |highest, span| highest.max(span.1)), 0.0);
    out.fill(0.0);
    for (values, peak, sum) in spans {
        let factor = (peak - highest).exp();
        total += factor * sum;
        out.iter_mut().zip(values).for_each(|(out, value)| *out += factor * value);
    }
    let factor = if total == 0.0 { 0.0 } else { 1.0 / total };
    out.iter_mut().for_each(|out| *out *= factor);
}

/// Sets `part` to each sharing head's weighted values, followed by each one's peak score and sum of weights.
fn attend_to_span<V: Simd>(
    problem: &Attention,
    [batch, kv_head, query]: [usize; 3],
    keys: Range<usize>,
    part: &mut [f32],
) {
    let sharing = problem.heads / problem.kv_heads;
    let (values, sums) = part.split_at_mut(sharing * problem.value_depth);
    if keys.is_empty() {
        values.fill(0.0);
        return sums.as_chunks_mut().0.fill([f32::MIN, 0.0]);
    }
    let (k, v) = problem.keys_and_values(batch, kv_head, keys.clone());
    let [_, head_stride, _, col_stride] = problem.q.strides;
    let q = Matrix {
        data: Elements::F32(problem.q.data),
        offset: problem.q.offset_of([batch, kv_head * sharing, query]),
        rows: sharing,
        cols: problem.depth,
        row_stride: head_stride,
        col_stride,
    };
    let mut scratch = Scratch::new(sharing * keys.len());
    let scores = scratch.floats();
    gemm_with::<V>(q, Rhs::Plain(k.transposed()), &[], scores);
    enter!(V, {
        for (index, (scores, sums)) in scores.chunks_mut(keys.len()).zip(sums.as_chunks_mut().0).enumerate() {
            scale::<V>(scores, problem.scale);
            if let Some(bias) = problem.bias {
                let bias = bias.block(batch, kv_head * sharing + index, [problem.queries, problem.keys]);
                scores.iter_mut().zip(keys.clone()).for_each(|(score, key)| *score += bias.get(query, key));
            }
            // The lowest finite peak keeps the weights of masked keys at 0, where -∞ would make them NaN.
            let highest = peak::<V>(scores).max(f32::MIN);
            *sums = [highest, exponentiate::<V>(Source::Output, highest, scores)];
        }
    });
    gemm_with::<V>(Matrix::row_major(scores, sharing, keys.len()), Rhs::Plain(v), &[], values);
}
