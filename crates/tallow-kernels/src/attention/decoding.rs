//! Attention for one query at a time, as in decoding, where the time goes on reading keys and values.
//!
//! A task reads a span of one head's keys and values once, for all the query heads that share them. The spans'
//! results are then merged in order.

use std::ops::Range;

use super::span::Span;
use super::{Attention, PARALLEL_WORK, Strided};
use crate::block::{Block, even_step, step, steps};
use crate::memory::Scratch;
use crate::pool;
use crate::simd::{Pair, Simd, Vector};

const SPAN_KEYS: usize = 256;
/// How many heads go through a span together.
const SPAN_HEADS: usize = 4;

/// Whether so few queries would leave most lanes of the tiled kernel idle, and keys and values are slices.
pub(super) fn suits(problem: &Attention) -> bool {
    problem.queries <= 2
        && problem.segments.is_none()
        && [problem.k.strides[3], problem.v.strides[3]] == [1, 1]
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
                let result = &part[head * (value_depth + 2)..];
                (result, result[value_depth], result[value_depth + 1])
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

/// Sets `part` to what [`Span::attend`] gives, for all the heads that share the keys.
fn attend_to_span<V: Simd>(
    problem: &Attention,
    [batch, kv_head, query]: [usize; 3],
    keys: Range<usize>,
    part: &mut [f32],
) {
    let (sharing, result_len) = (problem.heads / problem.kv_heads, problem.value_depth + 2);
    if keys.is_empty() {
        part.fill(0.0);
        return part.chunks_exact_mut(result_len).for_each(|result| result[result_len - 2] = f32::MIN);
    }
    let (k, v) = problem.keys_and_values(batch, kv_head, keys.clone());
    let (next_keys, _) =
        problem.keys_and_values(batch, kv_head, keys.end..problem.keys.min(keys.end + keys.len()));
    for (heads, results) in steps(0..sharing, SPAN_HEADS).zip(part.chunks_mut(SPAN_HEADS * result_len)) {
        let by_head = |view: Strided<_>, cols: usize| {
            let offset = view.offset_of([batch, kv_head * sharing + heads.start, query]);
            Block::new(view.data, offset, [heads.len(), cols], [view.strides[1], view.strides[3]])
        };
        let bias = problem.bias.map(|bias| by_head(bias, problem.keys).slice(0..heads.len(), keys.clone()));
        let span = Span { q: by_head(problem.q, problem.depth), k, v, bias, scale: problem.scale, next_keys };
        match heads.len() {
            1 => span.attend::<V, 1>(results),
            _ => span.attend::<V, SPAN_HEADS>(results),
        }
    }
}
