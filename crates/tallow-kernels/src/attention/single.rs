//! Attention for one query at a time, as in decoding, with the lanes along the depth.

use super::Task;
use crate::block::{Block, steps};
use crate::map::Source;
use crate::memory::CACHE_LINE;
use crate::reduce::dot;
use crate::rows::{exponentiate, peak, scale};
use crate::simd::{Pair, Simd, Vector, enter, prefetch};

const BLOCK_KEYS: usize = 64;

/// Whether so few queries would leave most lanes of the tiled kernel idle.
pub(super) fn suits(task: &Task) -> bool {
    task.q.shape()[0] <= 2 && [task.q, task.k, task.v].iter().all(|block| block.has_contiguous_rows())
}

pub(super) fn attend<V: Simd>(mut task: Task) {
    for query in 0..task.q.shape()[0] {
        enter!(V, attend_one::<V>(&mut task, query));
    }
}

#[inline(always)]
fn attend_one<V: Simd>(task: &mut Task, query: usize) {
    let Task { q, k, v, bias, scale: score_scale, .. } = *task;
    let (keys, q) = (task.visible_keys(query), q.row(query));
    let out = task.result(query);
    out.fill(0.0);
    // The lowest finite peak keeps the weights of masked keys at 0, where -∞ would make them NaN.
    let (mut old_peak, mut total) = (f32::MIN, 0.0);
    let mut scores = [0.0; BLOCK_KEYS];
    for block in steps(0..keys, BLOCK_KEYS) {
        let scores = &mut scores[..block.len()];
        for (score, key) in scores.iter_mut().zip(block.clone()) {
            // The values arrive while the keys are read.
            v.row(key).chunks(CACHE_LINE / size_of::<f32>()).for_each(|line| prefetch(line.as_ptr()));
            *score = dot::<V>(q, k.row(key)) * score_scale + bias.map_or(0.0, |bias| bias.get(query, key));
        }
        let new_peak = old_peak.max(peak::<V>(scores));
        let decay = (old_peak - new_peak).exp();
        total = total * decay + exponentiate::<V>(Source::Output, new_peak, scores);
        accumulate::<Pair<Pair<V>>>(scores, v.slice(block, 0..out.len()), decay, out);
        old_peak = new_peak;
    }
    if total == 0.0 { out.fill(0.0) } else { scale::<V>(out, 1.0 / total) }
}

/// Sets `out` to itself times `decay`, plus the weighted rows of `values`.
#[inline(always)]
fn accumulate<W: Vector>(weights: &[f32], values: Block, decay: f32, out: &mut [f32]) {
    for cols in steps(0..out.len(), W::LANES) {
        let mut sum = W::zero();
        for (key, &weight) in weights.iter().enumerate() {
            sum = W::splat(weight).mul_add(W::read_partial(&values.row(key)[cols.clone()]), sum);
        }
        let out = &mut out[cols];
        W::read_partial(out).mul_add(W::splat(decay), sum).write_partial(out);
    }
}
