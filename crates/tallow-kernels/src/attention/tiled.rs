//! Attention for many queries, one to a lane.
//!
//! Scores and results are held transposed, as panels with a row for each key or value element. So the
//! softmax needs no reduction across lanes, and keys and values are only ever broadcast, which works
//! with any strides.

use std::ops::Range;

use super::Task;
use crate::block::{Block, even_step, steps};
use crate::map::{Source, transform};
use crate::math::exp_nonpositive;
use crate::memory::Scratch;
use crate::simd::{Pair, Simd, Vector, enter, inlined};
use crate::tile::{self, MAX_ROWS, with_rows};

const BLOCK_KEYS: usize = 128;

/// Above this many queries, it pays to copy keys and values out of their wide strides.
const COPY_ABOVE_QUERIES: usize = 48;

/// What a vector of queries carries from one block of keys to the next, each part a panel.
struct State<'a> {
    queries: &'a mut [f32],
    values: &'a mut [f32],
    peak: &'a mut [f32],
    total: &'a mut [f32],
}

impl<'a> State<'a> {
    fn rows(task: &Task) -> usize {
        task.q.shape()[1] + task.v.shape()[1] + 2
    }

    #[inline(always)]
    fn new(task: &Task, lanes: usize, memory: &'a mut [f32]) -> Self {
        let (queries, rest) = memory.split_at_mut(task.q.shape()[1] * lanes);
        let (values, rest) = rest.split_at_mut(task.v.shape()[1] * lanes);
        let (peak, total) = rest.split_at_mut(lanes);
        State { queries, values, peak, total }
    }
}

/// A block of keys with their values.
struct Keys<'a> {
    first: usize,
    k: Block<'a>,
    v: Block<'a>,
}

pub(super) fn attend<V: Simd>(mut task: Task) {
    let ([queries, depth], value_depth, width) = (task.q.shape(), task.v.shape()[1], Pair::<V>::LANES);
    let keys = task.visible_keys(queries - 1);
    if keys == 0 {
        return (0..queries).for_each(|query| task.result(query).fill(0.0));
    }
    let block_keys = even_step(keys, BLOCK_KEYS, 1);
    let (k_width, v_width) = (depth.next_multiple_of(width), value_depth.next_multiple_of(width));
    let state_len = State::rows(&task) * width;
    let states_len = queries.div_ceil(width) * state_len;
    let work_len = width * v_width.max(2 * block_keys);
    let mut scratch = Scratch::new(states_len + work_len + block_keys * (k_width + v_width));
    let (states, rest) = scratch.floats().split_at_mut(states_len);
    let (work, rest) = rest.split_at_mut(work_len);
    let (k_copy, v_copy) = rest.split_at_mut(block_keys * k_width);

    for block in steps(0..keys, block_keys) {
        let (mut k, mut v) =
            (task.k.slice(block.clone(), 0..depth), task.v.slice(block.clone(), 0..value_depth));
        if queries > COPY_ABOVE_QUERIES {
            (k, v) = (k.pack::<V>(k_width, k_copy), v.pack::<V>(v_width, v_copy));
        }
        let block = (Keys { first: block.start, k, v }, block.end == keys);
        for (group, state) in steps(0..queries, width).zip(states.chunks_exact_mut(state_len)) {
            if group.len() > V::LANES {
                enter!(V, advance::<V, Pair<V>>(&mut task, group, &block.0, block.1, state, work));
            } else {
                enter!(V, advance::<V, V>(&mut task, group, &block.0, block.1, state, work));
            }
        }
    }
}

/// Takes a group of queries, which fits in a `W`, through one block of keys.
#[inline(always)]
fn advance<V: Simd, W: Vector>(
    task: &mut Task,
    group: Range<usize>,
    keys: &Keys,
    is_last: bool,
    state: &mut [f32],
    work: &mut [f32],
) {
    let (depth, value_depth) = (task.q.shape()[1], task.v.shape()[1]);
    let state = State::new(task, W::LANES, state);
    if keys.first == 0 {
        task.q.slice(group.clone(), 0..depth).transposed().pack::<V>(W::LANES, state.queries);
        state.values.fill(0.0);
        // The lowest finite peak keeps the weights of masked keys at 0, where -∞ would make them NaN.
        W::splat(f32::MIN).write(state.peak);
        W::zero().write(state.total);
    }

    let count = task.visible_keys(group.end - 1).saturating_sub(keys.first).min(keys.k.shape()[0]);
    if count > 0 {
        let (scores, spare) = work.split_at_mut(count * W::LANES);
        let scale = W::splat(task.scale);
        multiply::<V, W>(
            keys.k.slice(0..count, 0..depth),
            state.queries,
            scores,
            inlined!(|sum: W, _: W| sum * scale),
        );
        mask::<V, W>(task, group.clone(), keys.first, scores, spare);
        let decay = exponentiate::<W>(scores, state.peak, state.total);
        let values = keys.v.slice(0..count, 0..value_depth).transposed();
        multiply::<V, W>(
            values,
            scores,
            state.values,
            inlined!(|sum: W, earlier: W| earlier.mul_add(decay, sum)),
        );
    }

    if is_last {
        let total = W::read(state.total);
        let factor = W::splat(1.0) / total;
        for row in state.values.chunks_exact_mut(W::LANES) {
            total.if_equal(W::zero(), W::zero(), W::read(row) * factor).write(row);
        }
        let results = Block::row_major(state.values, [value_depth, group.len()], W::LANES).transposed();
        let results = results.pack::<V>(value_depth.next_multiple_of(V::LANES), work);
        for (row, query) in group.enumerate() {
            transform([Source::Slice(results.row(row))], task.result(query), inlined!(|[x]: [V; 1]| x));
        }
    }
}

/// Sets each row of the panel `out` to `combine` of that row of `a` times `panel`, and its old value.
#[inline(always)]
fn multiply<V: Simd, W: Vector>(a: Block, panel: &[f32], out: &mut [f32], combine: impl Fn(W, W) -> W) {
    let [rows, depth] = a.shape();
    assert!(depth * W::LANES <= panel.len());
    let most = if W::LANES == V::LANES { MAX_ROWS } else { V::TILE_ROWS };
    let mut row = 0;
    while row < rows {
        let count = tile::next_rows(rows - row, most);
        with_rows!(ROWS = count, if W::LANES == V::LANES { MAX_ROWS } else { V::TILE_ROWS }, {
            let out = &mut out[row * W::LANES..][..ROWS * W::LANES];
            // SAFETY: these rows are in `a`, and the panel's length was checked.
            let sums = unsafe {
                tile::multiply::<W, f32, ROWS>(a.at(row, 0), a.strides(), panel.as_ptr(), depth, None)
            };
            for (index, sum) in sums.into_iter().enumerate() {
                let out = &mut out[index * W::LANES..];
                combine(sum, W::read(out)).write(out);
            }
        });
        row += count;
    }
}

/// Adds the bias to the scores, and hides the keys that come after each query.
#[inline(always)]
fn mask<V: Simd, W: Vector>(
    task: &Task,
    group: Range<usize>,
    first_key: usize,
    scores: &mut [f32],
    spare: &mut [f32],
) {
    let keys = first_key..first_key + scores.len() / W::LANES;
    if let Some(bias) = task.bias {
        let bias = bias.slice(group.clone(), keys.clone());
        if bias.strides()[0] == 0 && bias.has_contiguous_rows() {
            for (row, &bias) in scores.chunks_exact_mut(W::LANES).zip(bias.row(0)) {
                (W::read(row) + W::splat(bias)).write(row);
            }
        } else {
            bias.transposed().pack::<V>(W::LANES, spare);
            for (row, bias) in scores.chunks_exact_mut(W::LANES).zip(spare.chunks_exact(W::LANES)) {
                (W::read(row) + W::read(bias)).write(row);
            }
        }
    }
    if let Some(diagonal) = task.diagonal {
        for key in task.visible_keys(group.start).max(keys.start)..keys.end {
            let first_lane = W::splat((key as isize - diagonal - group.start as isize) as f32);
            let row = &mut scores[(key - keys.start) * W::LANES..];
            W::lane_indices().if_less(first_lane, W::splat(f32::NEG_INFINITY), W::read(row)).write(row);
        }
    }
}

/// Turns scores into weights and updates the peak and the total. Returns the factor by which earlier
/// weights shrink.
#[inline(always)]
fn exponentiate<W: Vector>(scores: &mut [f32], peak: &mut [f32], total: &mut [f32]) -> W {
    let old_peak = W::read(peak);
    let mut new_peak = old_peak;
    for row in scores.chunks_exact(W::LANES) {
        new_peak = W::read(row).greater_or(new_peak);
    }
    let mut sum = W::zero();
    for row in scores.chunks_exact_mut(W::LANES) {
        let weights = exp_nonpositive(W::read(row) - new_peak);
        weights.write(row);
        sum = sum + weights;
    }
    let decay = exp_nonpositive(old_peak - new_peak);
    new_peak.write(peak);
    W::read(total).mul_add(decay, sum).write(total);
    decay
}
