//! Attention for many queries, one to a lane.
//!
//! Scores and results are held transposed, as panels with a row for each key or value element. So the
//! softmax needs no reduction across lanes, and keys and values are only ever broadcast, which needs
//! no packing.

use std::ops::Range;

use super::Task;
use crate::block::{Block, Rows, even_step, steps};
use crate::math::exp_nonpositive;
use crate::memory::Scratch;
use crate::rows::scale;
use crate::simd::{Pair, Simd, Vector, enter};
use crate::tile::{self, MAX_ROWS, Prefetch, with_rows};

const BLOCK_KEYS: usize = 128;

/// Above this many queries, it pays to copy keys and values out of their wide strides.
const COPY_ABOVE_QUERIES: usize = 16;

/// What a vector of queries carries from one block of keys to the next, each part a panel.
struct State<'a> {
    queries: &'a mut [f32],
    values: &'a mut [f32],
    peak: &'a mut [f32],
    total: &'a mut [f32],
}

impl<'a> State<'a> {
    fn rows(task: &Task) -> usize {
        task.q.shape()[1] + task.v.cols + 2
    }

    #[inline(always)]
    fn new(task: &Task, lanes: usize, memory: &'a mut [f32]) -> Self {
        let (queries, rest) = memory.split_at_mut(task.q.shape()[1] * lanes);
        let (values, rest) = rest.split_at_mut(task.v.cols * lanes);
        let (peak, total) = rest.split_at_mut(lanes);
        State { queries, values, peak, total }
    }
}

/// A block of keys with their values, each contiguous.
struct Keys<'a> {
    first: usize,
    k: Block<'a>,
    v: Block<'a>,
}

pub(super) fn attend<V: Simd>(mut task: Task) {
    let ([queries, depth], value_depth, width) = (task.q.shape(), task.v.cols, Pair::<V>::LANES);
    let keys = task.visible_keys(queries - 1);
    let blind = (0..queries).take_while(|&query| task.visible_keys(query) == 0).count();
    (0..blind).for_each(|query| task.result(query).fill(0.0));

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
        let (k, v) = match (task.k.contiguous_rows(), task.v.contiguous_rows()) {
            (Some(k), Some(v)) if queries <= COPY_ABOVE_QUERIES => {
                (k.slice(block.clone(), 0..depth), v.slice(block.clone(), 0..value_depth))
            }
            _ => (
                task.k.pack_rows::<V>(block.clone(), k_width, k_copy),
                task.v.pack_rows::<V>(block.clone(), v_width, v_copy),
            ),
        };
        let keys = Keys { first: block.start, k, v };
        for (group, state) in steps(blind..queries, width).zip(states.chunks_exact_mut(state_len)) {
            if group.len() > V::LANES {
                enter!(V, advance::<V, Pair<V>>(&mut task, group, &keys, state, work));
            } else {
                enter!(V, advance::<V, V>(&mut task, group, &keys, state, work));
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
    state: &mut [f32],
    work: &mut [f32],
) {
    let ([block_keys, depth], value_depth) = (keys.k.shape(), keys.v.shape()[1]);
    let remaining = task.visible_keys(group.end - 1).saturating_sub(keys.first);
    if remaining == 0 {
        return;
    }
    let (count, is_first, is_last) = (remaining.min(block_keys), keys.first == 0, remaining <= block_keys);
    let state = State::new(task, W::LANES, state);
    if is_first {
        task.q.slice(group.clone(), 0..depth).transposed().pack::<V>(W::LANES, state.queries);
        scale::<V>(state.queries, task.scale);
        // The lowest finite peak keeps the weights of masked keys at 0, where -∞ would make them NaN.
        W::splat(f32::MIN).write(state.peak);
        W::zero().write(state.total);
    }

    let (scores, spare) = work.split_at_mut(count * W::LANES);
    enter!(V, multiply::<V, W, false>(keys.k.slice(0..count, 0..depth), state.queries, scores, None));
    mask::<V, W>(task, group.clone(), keys.first, scores, spare);
    let decay = exponentiate::<W>(scores, state.peak, state.total);
    let values = keys.v.slice(0..count, 0..value_depth);
    enter!(V, multiply::<V, W, true>(values, scores, state.values, (!is_first).then_some(decay)));

    if is_last {
        let total = W::read(state.total);
        let factor = total.if_equal(W::zero(), W::zero(), W::splat(1.0) / total);
        for row in state.values.chunks_exact_mut(W::LANES) {
            (W::read(row) * factor).write(row);
        }
        let results = Block::row_major(state.values, [value_depth, group.len()], W::LANES).transposed();
        store::<V>(task, group, results, work);
    }
}

pub(super) fn store<V: Simd>(task: &mut Task, group: Range<usize>, results: Block, spare: &mut [f32]) {
    let width = task.out.width.next_multiple_of(V::LANES);
    if width == task.out.width {
        // SAFETY: these are the group's results, which are whole vectors wide and the task's own.
        unsafe { results.pack_unchecked::<V>(Rows { start: task.out.at(group.start, 0), ..task.out }) }
    } else {
        let padded = results.pack::<V>(width, spare);
        group.enumerate().for_each(|(row, query)| task.result(query).copy_from_slice(padded.row(row)));
    }
}

/// Sets the panel `out` to `a`, or its transpose, times `panel`, plus its old value times any `decay`.
#[inline(always)]
pub(super) fn multiply<V: Simd, W: Vector, const TRANSPOSE: bool>(
    a: Block,
    panel: &[f32],
    out: &mut [f32],
    decay: Option<W>,
) {
    assert!(a.has_contiguous_rows());
    // A stride of 1 that is known when compiling saves an addition for each row and step.
    let stride = a.strides()[0];
    let (a, strides) = if TRANSPOSE { (a.transposed(), [1, stride]) } else { (a, [stride, 1]) };
    let [rows, depth] = a.shape();
    assert!(depth * W::LANES <= panel.len());
    let mut row = 0;
    while row < rows {
        let count = tile::next_rows(rows - row, tile_rows::<V, W>());
        with_rows!(ROWS = count, tile_rows::<V, W>(), {
            let out = &mut out[row * W::LANES..][..ROWS * W::LANES];
            // SAFETY: these rows are in `a`, and the panel's length was checked.
            let sums = unsafe {
                tile::multiply::<W, f32, ROWS>(
                    a.at(row, 0),
                    strides,
                    (panel.as_ptr(), W::LANES),
                    depth,
                    Prefetch::Nothing,
                )
            };
            for (index, sum) in sums.into_iter().enumerate() {
                let out = &mut out[index * W::LANES..];
                match decay {
                    Some(decay) => W::read(out).mul_add(decay, sum).write(out),
                    None => sum.write(out),
                }
            }
        });
        row += count;
    }
}

/// Rows of one register leave room for more of them.
const fn tile_rows<V: Simd, W: Vector>() -> usize {
    if W::LANES == V::LANES { MAX_ROWS } else { V::TILE_ROWS }
}

/// Adds the bias to the scores, and hides the keys that come after each query.
#[inline(always)]
pub(super) fn mask<V: Simd, W: Vector>(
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
pub(super) fn exponentiate<W: Vector>(scores: &mut [f32], peak: &mut [f32], total: &mut [f32]) -> W {
    let old_peak = W::read(peak);
    let mut new_peak = old_peak;
    for row in scores.chunks_exact(W::LANES) {
        new_peak = W::read(row).greater_or(new_peak);
    }
    let mut sum = W::zero();
    let mut pairs = scores.chunks_exact_mut(2 * W::LANES);
    for rows in pairs.by_ref() {
        let weights = exp_nonpositive(Pair::read(rows) - Pair(new_peak, new_peak));
        weights.write(rows);
        sum = sum + (weights.0 + weights.1);
    }
    for row in pairs.into_remainder().chunks_exact_mut(W::LANES) {
        let weights = exp_nonpositive(W::read(row) - new_peak);
        weights.write(row);
        sum = sum + weights;
    }
    let decay = exp_nonpositive(old_peak - new_peak);
    new_peak.write(peak);
    W::read(total).mul_add(decay, sum).write(total);
    decay
}
