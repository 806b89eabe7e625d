//! The gradients of attention.
//!
//! A task owns one key head of one sequence, so no two add to the same gradient. It takes a vector of queries
//! at a time and computes their weights again, for all the keys that they see at once.

use std::ops::Range;

use super::tiled::{exponentiate, mask, multiply, store};
use super::{Attention, PARALLEL_WORK, Strided, Task, head_rows};
use crate::block::{Block, check_bounds, steps};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::rows::scale;
use crate::simd::{Pair, Simd, Vector, dispatch, enter};

/// Where the gradients go. Those of `q`, `k` and `v` are contiguous `[batch, positions, heads, depth]`.
pub struct Gradients<'a> {
    /// The queries'.
    pub q: &'a mut [f32],
    /// The keys'.
    pub k: &'a mut [f32],
    /// The values'.
    pub v: &'a mut [f32],
    /// The bias's, as a contiguous `[batch, heads, queries, keys]`, if it is wanted.
    pub bias: Option<&'a mut [f32]>,
}

/// Overwrites `out`, given the gradient of the result as `[batch, heads, queries, value_depth]`.
pub fn attention_backward(problem: &Attention, gradient: Strided<&[f32]>, out: Gradients) {
    let &Attention { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = problem;
    let len = |sizes: [usize; 3]| sizes.into_iter().fold(batch, usize::saturating_mul);
    problem.check(len([queries, heads, value_depth]));
    check_bounds(
        gradient.data.len(),
        gradient.offset,
        [batch, heads, queries, value_depth],
        gradient.strides,
    );
    let lens = [[queries, heads, depth], [keys, kv_heads, depth], [keys, kv_heads, value_depth]].map(len);
    assert_eq!([out.q.len(), out.k.len(), out.v.len()], lens, "a gradient's size is wrong");
    let bias = out.bias.map(|bias| {
        assert_eq!(bias.len(), len([heads, queries, keys]), "the bias's gradient's size is wrong");
        bias.fill(0.0);
        Shared::new(bias.as_mut_ptr())
    });
    let [q, k, v] = [out.q, out.k, out.v].map(|out| Shared::new(out.as_mut_ptr()));
    let backward = Backward { problem, gradient, q, k, v, bias };
    let segments = problem.segments.map_or(1, |bounds| bounds.len() - 1);
    let tasks = batch * segments * kv_heads;
    dispatch!(V => {
        let task = |index: usize| {
            let segment = index / kv_heads % segments;
            let span = |all: usize| problem.segments.map_or(0..all, |bounds| bounds[segment]..bounds[segment + 1]);
            backward.run::<V>(index / kv_heads / segments, index % kv_heads, span(queries), span(keys));
        };
        if len([heads, queries, keys]).saturating_mul(depth + value_depth) < PARALLEL_WORK {
            (0..tasks).for_each(task);
        } else {
            pool::for_each(tasks, &task);
        }
    })
}

/// A checked problem, and its outputs.
struct Backward<'a> {
    problem: &'a Attention<'a>,
    gradient: Strided<&'a [f32]>,
    q: Shared<f32>,
    k: Shared<f32>,
    v: Shared<f32>,
    bias: Option<Shared<f32>>,
}

/// A task's memory. Each part is a panel, or several.
struct Work<'a> {
    /// The sums of the keys' gradients: for each vector of their depth, a row for each key.
    k_sums: &'a mut [f32],
    /// The same for the values.
    v_sums: &'a mut [f32],
    /// A row for each key.
    weights: &'a mut [f32],
    /// The gradients of the weights, and then of the scores.
    slopes: &'a mut [f32],
    /// A row for each element of a query or a value.
    narrow: &'a mut [f32],
    spare: &'a mut [f32],
}

impl Backward<'_> {
    fn run<V: Simd>(&self, batch: usize, kv_head: usize, queries: Range<usize>, keys: Range<usize>) {
        let (p, lanes) = (self.problem, Pair::<V>::LANES);
        let (k_width, v_width) = (p.depth.next_multiple_of(lanes), p.value_depth.next_multiple_of(lanes));
        let (k_len, v_len, panel_len) = (keys.len() * k_width, keys.len() * v_width, keys.len() * lanes);
        let narrow_len = k_width.max(v_width) * lanes;
        let mut scratch = Scratch::new(2 * (k_len + v_len + panel_len + narrow_len));
        let mut memory = scratch.floats();
        let [k_copy, v_copy, k_sums, v_sums, weights, slopes, narrow, spare] =
            [k_len, v_len, k_len, v_len, panel_len, panel_len, narrow_len, narrow_len]
                .map(|len| memory.split_off_mut(..len).expect("the scratch holds every part"));
        k_sums.fill(0.0);
        v_sums.fill(0.0);
        let mut work = Work { k_sums, v_sums, weights, slopes, narrow, spare };

        let (k, v) = p.keys_and_values(batch, kv_head, keys.clone());
        let copies =
            [k.pack_rows::<V>(0..k.rows, k_width, k_copy), v.pack_rows::<V>(0..v.rows, v_width, v_copy)];
        let sharing = p.heads / p.kv_heads;
        for head in kv_head * sharing..(kv_head + 1) * sharing {
            let out = head_rows(&self.q, [p.queries, p.heads, p.depth], [batch, queries.start, head]);
            let mut task = p.task(batch, head, queries.clone(), keys.clone(), out);
            let gradient = self.gradient.block(batch, head, [p.queries, p.value_depth]);
            for group in steps(0..queries.len(), lanes) {
                let rows = queries.start + group.start..queries.start + group.end;
                let gradient = gradient.slice(rows.clone(), 0..p.value_depth);
                let seen = enter!(V, advance::<V>(&mut task, copies, group, gradient, &mut work));
                let Some(bias) = &self.bias else { continue };
                for (lane, query) in rows.enumerate() {
                    let row = bias.at(((batch * p.heads + head) * p.queries + query) * p.keys + keys.start);
                    // SAFETY: this query's row of the bias is in bounds, and this task's alone.
                    (0..seen).for_each(|key| unsafe { row.add(key).write(work.slopes[key * lanes + lane]) });
                }
            }
        }
        for (sums, out, depth) in [(work.k_sums, &self.k, p.depth), (work.v_sums, &self.v, p.value_depth)] {
            let out = head_rows(out, [p.keys, p.kv_heads, depth], [batch, keys.start, kv_head]);
            enter!(
                V,
                for columns in steps(0..depth, lanes) {
                    for (key, row) in
                        sums[columns.start * keys.len()..][..panel_len].chunks_exact(lanes).enumerate()
                    {
                        // SAFETY: this key's gradient for this head is in bounds, and this task's alone.
                        unsafe {
                            Pair::<V>::read(row).store_partial(out.at(key, columns.start), columns.len())
                        }
                    }
                }
            );
        }
    }
}

/// Stores a group of queries' gradients and adds to the keys' and values'. Returns how many keys it sees.
#[inline(always)]
fn advance<V: Simd>(
    task: &mut Task,
    [k, v]: [Block; 2],
    group: Range<usize>,
    gradient: Block,
    work: &mut Work,
) -> usize {
    let (lanes, seen) = (Pair::<V>::LANES, task.visible_keys(group.end - 1));
    let ([keys, depth], value_depth) = (k.shape(), v.shape()[1]);
    let (k, v) = (k.slice(0..seen, 0..depth), v.slice(0..seen, 0..value_depth));
    let q = task.q.slice(group.clone(), 0..depth);
    let (weights, slopes) = (&mut work.weights[..seen * lanes], &mut work.slopes[..seen * lanes]);

    q.transposed().pack::<V>(lanes, work.narrow);
    scale::<V>(&mut work.narrow[..depth * lanes], task.scale);
    enter!(V, multiply::<V, Pair<V>, false>(k, work.narrow, weights, None));
    mask::<V, Pair<V>>(task, group.clone(), 0, weights, slopes);
    let (mut peak, mut total) = ([Pair::<V>::splat(f32::MIN)], [Pair::<V>::zero()]);
    exponentiate::<Pair<V>>(weights, Vector::as_floats(&mut peak), Vector::as_floats(&mut total));

    gradient.transposed().pack::<V>(lanes, work.narrow);
    enter!(V, multiply::<V, Pair<V>, false>(v, work.narrow, slopes, None));
    through_softmax::<Pair<V>>(weights, total[0], slopes);

    enter!(V, multiply::<V, Pair<V>, true>(k, slopes, work.narrow, None));
    scale::<V>(&mut work.narrow[..depth * lanes], task.scale);
    store::<V>(
        task,
        group.clone(),
        Block::row_major(work.narrow, [depth, group.len()], lanes).transposed(),
        work.spare,
    );

    let sides = [(&*slopes, q, task.scale, &mut *work.k_sums), (&*weights, gradient, 1.0, &mut *work.v_sums)];
    for (by_key, by_query, factor, sums) in sides {
        let by_key = Block::row_major(by_key, [seen, group.len()], lanes);
        for columns in steps(0..by_query.shape()[1], lanes) {
            let sums = &mut sums[columns.start * keys..];
            by_query.slice(0..group.len(), columns).pack::<V>(lanes, work.narrow);
            scale::<V>(&mut work.narrow[..group.len() * lanes], factor);
            enter!(V, multiply::<V, Pair<V>, false>(by_key, work.narrow, sums, Some(Pair::splat(1.0))));
        }
    }
    seen
}

/// Divides the weights by their total, and turns their gradients into those of the scores.
#[inline(always)]
fn through_softmax<W: Vector>(weights: &mut [f32], total: W, slopes: &mut [f32]) {
    let (factor, mut mean) = (total.if_equal(W::zero(), W::zero(), W::splat(1.0) / total), W::zero());
    for (row, slopes) in weights.chunks_exact_mut(W::LANES).zip(slopes.chunks_exact(W::LANES)) {
        let weight = W::read(row) * factor;
        weight.write(row);
        mean = weight.mul_add(W::read(slopes), mean);
    }
    for (weights, row) in weights.chunks_exact(W::LANES).zip(slopes.chunks_exact_mut(W::LANES)) {
        (W::read(weights) * (W::read(row) - mean)).write(row);
    }
}
