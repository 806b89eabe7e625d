//! Scaled dot-product attention that never stores the score matrix.
//!
//! Keys are taken a block at a time. Each query keeps the greatest score so far, the sum of its weights
//! and their weighted values, and rescales the last two when the first grows.

mod backward;
mod decoding;
mod span;
mod tiled;

use std::ops::Range;

pub use backward::{Gradients, attention_backward};

use crate::block::{Block, Rows, check_bounds, even_step, step};
use crate::gemm::{Elements, Matrix};
use crate::memory::Shared;
use crate::pool;
use crate::simd::{Pair, Simd, Vector, dispatch};

/// The most queries in one task, which share each block of keys while it is in cache.
const TASK_QUERIES: usize = 128;
/// Multiply-adds below which the work stays on the calling thread.
const PARALLEL_WORK: usize = 64 * 1024;

/// A view with four axes. Strides count elements, and may be zero or negative.
#[derive(Clone, Copy, Debug)]
pub struct Strided<Data> {
    /// The storage, which must hold every element of the view.
    pub data: Data,
    /// The index in `data` of the view's first element.
    pub offset: usize,
    /// The step along each axis. Kernels are fastest when the last is 1.
    pub strides: [isize; 4],
}

/// softmax(q kᵀ × scale + bias) v, for each batch entry and head.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// The number of batch entries.
    pub batch: usize,
    /// The number of query heads.
    pub heads: usize,
    /// Divides `heads`. Query head `h` uses key and value head `h / (heads / kv_heads)`.
    pub kv_heads: usize,
    /// The number of query positions.
    pub queries: usize,
    /// The number of key and value positions.
    pub keys: usize,
    /// The length of one query or key.
    pub depth: usize,
    /// The length of one value.
    pub value_depth: usize,
    /// `[batch, heads, queries, depth]`.
    pub q: Strided<&'a [f32]>,
    /// `[batch, kv_heads, keys, depth]`.
    pub k: Strided<Elements<'a>>,
    /// `[batch, kv_heads, keys, value_depth]`.
    pub v: Strided<Elements<'a>>,
    /// `[batch, heads, queries, keys]`, added to the scaled scores. -∞ masks a key.
    pub bias: Option<Strided<&'a [f32]>>,
    /// The factor on the scores.
    pub scale: f32,
    /// Whether query `i` sees only the keys `j <= i + keys - queries`.
    pub causal: bool,
    /// For sequences laid end to end: ascending boundaries from 0 to `queries`, which equals `keys`.
    /// A position sees only its own segment. The bias is still indexed by absolute positions.
    pub segments: Option<&'a [usize]>,
}

/// Overwrites `out`, a contiguous `[batch, queries, heads, value_depth]`, using the pool when there is
/// enough work. A query with every key masked gives zeros.
pub fn attention(problem: &Attention, out: &mut [f32]) {
    problem.check(out.len());
    if !out.is_empty() {
        dispatch!(V => if decoding::suits(problem) { decoding::attend::<V>(problem, out) } else { problem.run::<V>(out) })
    }
}

/// Some queries of one head, and the keys that they may see.
struct Task<'a> {
    q: Block<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    bias: Option<Block<'a>>,
    scale: f32,
    /// If causal, the last key that the first query sees. Each later query sees one more.
    diagonal: Option<isize>,
    /// Each query's result, which no other task has.
    out: Rows,
}

impl Task<'_> {
    /// How many keys a query sees.
    #[inline(always)]
    fn visible_keys(&self, query: usize) -> usize {
        let keys = self.k.rows;
        self.diagonal.map_or(keys, |diagonal| keys.min((query + 1).saturating_add_signed(diagonal)))
    }

    #[inline(always)]
    fn result(&mut self, query: usize) -> &mut [f32] {
        assert!(query < self.q.shape()[0]);
        // SAFETY: the results of a task's queries are within the output, and its own.
        unsafe { std::slice::from_raw_parts_mut(self.out.at(query, 0), self.out.width) }
    }
}

impl<Data> Strided<Data> {
    /// The index of the first element of a row.
    fn offset_of(&self, row: [usize; 3]) -> usize {
        let steps =
            row.into_iter().zip(self.strides).map(|(index, stride)| stride.wrapping_mul(index as isize));
        steps.fold(self.offset, usize::wrapping_add_signed)
    }

    fn check_bounds(&self, len: usize, shape: [usize; 4]) {
        check_bounds(len, self.offset, shape, self.strides);
    }
}

impl<'a> Strided<&'a [f32]> {
    /// The same view, as keys or values.
    pub fn to_elements(self) -> Strided<Elements<'a>> {
        Strided { data: Elements::F32(self.data), offset: self.offset, strides: self.strides }
    }

    fn block(&self, batch: usize, head: usize, shape: [usize; 2]) -> Block<'a> {
        Block::new(self.data, self.offset_of([batch, head, 0]), shape, [self.strides[2], self.strides[3]])
    }
}

impl<'a> Attention<'a> {
    fn check(&self, out_len: usize) {
        let &Attention { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = self;
        assert!(heads.is_multiple_of(kv_heads), "{kv_heads} key heads do not divide {heads} query heads");
        let len = [batch, queries, heads, value_depth].into_iter().fold(1, usize::saturating_mul);
        assert_eq!(len, out_len, "the output is not [batch, queries, heads, value_depth]");
        self.q.check_bounds(self.q.data.len(), [batch, heads, queries, depth]);
        self.k.check_bounds(self.k.data.len(), [batch, kv_heads, keys, depth]);
        self.v.check_bounds(self.v.data.len(), [batch, kv_heads, keys, value_depth]);
        if let Some(bias) = self.bias {
            bias.check_bounds(bias.data.len(), [batch, heads, queries, keys]);
        }
        if let Some(bounds) = self.segments {
            assert_eq!(queries, keys, "segments need as many keys as queries");
            let spans_all = bounds.first() == Some(&0) && bounds.last() == Some(&queries);
            assert!(spans_all && bounds.is_sorted(), "segment boundaries must ascend from 0 to {queries}");
        }
    }

    fn run<V: Simd>(&self, out: &mut [f32]) {
        let whole = [0, self.queries];
        let bounds = self.segments.unwrap_or(&whole);
        // Segment `s` owns the slots from `first_slot(s)`: one for each run of its queries, and at most
        // one spare. So a slot finds its segment by bisection, with no table to allocate.
        let first_slot = |segment: usize| bounds[segment] / TASK_QUERIES + segment;
        let slots = first_slot(bounds.len() - 1);
        let out = Shared::new(out.as_mut_ptr());
        let task = |index: usize| {
            let (slot, head) = (index / self.heads % slots, index % self.heads);
            let segment = last_at_most(bounds.len() - 1, first_slot, slot);
            let (start, len) = (bounds[segment], bounds[segment + 1] - bounds[segment]);
            let run = step(slot - first_slot(segment), even_step(len, TASK_QUERIES, Pair::<V>::LANES), len);
            if !run.is_empty() {
                let keys = if self.segments.is_some() { start..start + len } else { 0..self.keys };
                let batch = index / self.heads / slots;
                let out = head_rows(
                    &out,
                    [self.queries, self.heads, self.value_depth],
                    [batch, start + run.start, head],
                );
                tiled::attend::<V>(self.task(batch, head, start + run.start..start + run.end, keys, out));
            }
        };
        let tasks = self.batch * slots * self.heads;
        // Even one query costs about as much as a vector of them.
        let pairs = [self.batch * self.heads, self.queries.max(V::LANES), self.keys / (bounds.len() - 1)];
        if pairs.into_iter().fold(self.depth + self.value_depth, usize::saturating_mul) < PARALLEL_WORK {
            (0..tasks).for_each(task);
        } else {
            pool::for_each(tasks, &task);
        }
    }

    fn keys_and_values(&self, batch: usize, kv_head: usize, keys: Range<usize>) -> (Matrix<'a>, Matrix<'a>) {
        let matrix = |view: Strided<Elements<'a>>, cols| {
            let (offset, [.., row_stride, col_stride]) =
                (view.offset_of([batch, kv_head, keys.start]), view.strides);
            Matrix { data: view.data, offset, rows: keys.len(), cols, row_stride, col_stride }
        };
        (matrix(self.k, self.depth), matrix(self.v, self.value_depth))
    }

    fn task(
        &self,
        batch: usize,
        head: usize,
        queries: Range<usize>,
        keys: Range<usize>,
        out: Rows,
    ) -> Task<'_> {
        let (k, v) = self.keys_and_values(batch, head / (self.heads / self.kv_heads), keys.clone());
        let bias = self.bias.map(|bias| bias.block(batch, head, [self.queries, self.keys]));
        Task {
            q: self.q.block(batch, head, [self.queries, self.depth]).slice(queries.clone(), 0..self.depth),
            k,
            v,
            bias: bias.map(|bias| bias.slice(queries.clone(), keys.clone())),
            scale: self.scale,
            diagonal: self
                .causal
                .then(|| (self.keys - keys.start) as isize - (self.queries - queries.start) as isize),
            out,
        }
    }
}

/// One head's rows of a `[batch, positions, heads, depth]` array, from some position on.
fn head_rows(
    array: &Shared<f32>,
    [positions, heads, depth]: [usize; 3],
    [batch, first, head]: [usize; 3],
) -> Rows {
    Rows {
        start: array.at(((batch * positions + first) * heads + head) * depth),
        width: depth,
        stride: heads * depth,
    }
}

/// The last index below `len` at which an ascending function, 0 at index 0, is at most `target`.
fn last_at_most(len: usize, function: impl Fn(usize) -> usize, target: usize) -> usize {
    let (mut low, mut high) = (0, len);
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if function(middle) <= target { &mut low } else { &mut high }) = middle;
    }
    low
}
