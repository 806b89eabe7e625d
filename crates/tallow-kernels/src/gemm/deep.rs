//! Small matrices that are long sums of outer products, as the gradients of weights are.
//!
//! The depth is cut into shares, whose number depends only on the sizes. Each share sums into a matrix of its
//! own, and those are then added in order. The left side is read along its columns, so it is never transposed.

use std::ops::Range;

use super::{Elements, Epilogue, Matrix, apply_afterwards, check, with_block};
use crate::block::{Block, Rows, even_step, step, steps};
use crate::map::{self, Binary, Source};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{MAX_LANES, Pair, Simd, Vector, dispatch, enter};
use crate::tile::{self, Prefetch, with_rows};

/// Steps of depth that are summed in registers.
const BAND_DEPTH: usize = 128;
/// The least depth that repays a share's own matrix.
const SHARE_DEPTH: usize = 4 * BAND_DEPTH;
/// The most elements in all the shares' matrices.
const SHARES_LEN: usize = 512 * 1024;
const MAX_SHARES: usize = 64;
/// The most rows in one task.
const TASK_ROWS: usize = 192;
/// The most columns in one task, whose panels for a band stay in cache.
pub(crate) const TASK_COLS: usize = 128;

/// A product that suits this method: deep, with a small result and a left side stored by columns.
pub struct Deep<'a> {
    a: Matrix<'a>,
    b: Block<'a>,
}

impl<'a> Deep<'a> {
    /// `a` times `b`, if that suits.
    pub fn new(a: Matrix<'a>, b: Matrix<'a>) -> Option<Self> {
        let Elements::F32(data) = b.data else { return None };
        let is_small = a.rows > 1 && b.cols > 1 && a.rows.saturating_mul(b.cols) <= SHARES_LEN / 2;
        let suits = is_small && a.cols >= SHARE_DEPTH && a.row_stride == 1 && b.col_stride == 1;
        suits.then(|| Deep { a, b: b.block(data) })
    }

    /// Does what [`gemm`](super::gemm) does, adding in another order.
    pub fn multiply(&self, epilogue: &[Epilogue], out: &mut [f32]) {
        check(self.a, self.b.shape(), epilogue, out.len());
        dispatch!(V => self.run::<V>(epilogue, out))
    }

    fn run<V: Simd>(&self, epilogue: &[Epilogue], out: &mut [f32]) {
        let (m, [k, n], b) = (self.a.rows, self.b.shape(), self.b);
        let (task_rows, runs) = (even_step(m, TASK_ROWS, MAX_LANES), n.div_ceil(TASK_COLS));
        in_shares(k, m.div_ceil(task_rows) * runs, out, |block, depth, matrix| {
            let (rows, cols) = (step(block / runs, task_rows, m), step(block % runs, TASK_COLS, n));
            // An odd number of cache lines spreads the columns over the cache's sets.
            let stride = task_rows | MAX_LANES;
            let gather = |band: Range<usize>, to: &mut [f32]| {
                with_block!(self.a.transposed(), a => a.slice(band, rows.clone()).pack::<V>(stride, to));
            };
            let sums = Rows {
                start: matrix.wrapping_add(rows.start * n + cols.start),
                width: cols.len(),
                stride: n,
            };
            // SAFETY: this block of this share's matrix is this task's alone.
            unsafe { sum_products::<V>([rows.len(), stride], &gather, b.slice(0..k, cols), depth, sums) }
        });
        apply_afterwards::<V>(epilogue, n, out);
    }
}

/// Sets `out` to the sum of the shares' matrices. `task` gets each of `blocks` for each share of `depth`, with
/// the start of that share's matrix, which is as long as `out`. Between them, the blocks must write all of it.
pub(crate) fn in_shares(
    depth: usize,
    blocks: usize,
    out: &mut [f32],
    task: impl Fn(usize, Range<usize>, *mut f32) + Sync,
) {
    let len = out.len();
    let share_depth =
        even_step(depth, depth.div_ceil((SHARES_LEN / len).clamp(1, MAX_SHARES)).max(SHARE_DEPTH), 1);
    let shares = depth.div_ceil(share_depth).max(1);
    let mut scratch = Scratch::new((shares - 1) * len);
    let others = scratch.floats();
    let (first, rest) = (Shared::new(out.as_mut_ptr()), Shared::new(others.as_mut_ptr()));
    pool::for_each(shares * blocks, &|index| {
        let share = index / blocks;
        let matrix = if share == 0 { first.at(0) } else { rest.at((share - 1) * len) };
        task(index % blocks, step(share, share_depth, depth), matrix);
    });
    pool::for_each_chunk(out, 8 * 1024, |start, out| {
        for other in others.chunks_exact(len) {
            map::binary(Binary::Add, Source::Output, Source::Slice(&other[start..][..out.len()]), out);
        }
    });
}

/// Sets `sums` to the part `depth` of a product with `b`. `gather` writes some of the left side's columns,
/// each of `rows` elements, `stride` apart.
///
/// # Safety
/// `sums` must be as wide as `b`, and valid to read and write for `rows` rows.
pub(crate) unsafe fn sum_products<V: Simd>(
    [rows, stride]: [usize; 2],
    gather: &dyn Fn(Range<usize>, &mut [f32]),
    b: Block,
    depth: Range<usize>,
    sums: Rows,
) {
    for row in 0..rows {
        // SAFETY: the caller vouches for this row.
        unsafe { sums.at(row, 0).write_bytes(0, sums.width) };
    }
    let (band_depth, lanes) = (even_step(depth.len(), BAND_DEPTH, 1), Pair::<V>::LANES);
    let mut scratch = Scratch::new(band_depth * (stride + sums.width.next_multiple_of(lanes)));
    let (columns, panels) = scratch.floats().split_at_mut(band_depth * stride);
    for band in steps(depth, band_depth) {
        gather(band.clone(), columns);
        for (cols, panel) in steps(0..sums.width, lanes).zip(panels.chunks_exact_mut(band.len() * lanes)) {
            b.slice(band.clone(), cols).pack::<V>(lanes, panel);
        }
        let band = Block::row_major(columns, [band.len(), rows], stride);
        // SAFETY: the panels were just packed, and the caller vouches for the sums.
        enter!(V, unsafe { add_product::<V>(band, panels, sums) });
    }
}

/// Adds the transpose of `band` times the panels to `sums`.
///
/// # Safety
/// `panels` must hold a row for each of the band's rows and `sums.width` columns, and `sums` be valid to
/// read and write for a row for each of the band's columns, which are contiguous.
#[inline(always)]
unsafe fn add_product<V: Simd>(band: Block, panels: &[f32], sums: Rows) {
    let ([depth, rows], strides) = (band.shape(), [1, band.strides()[0]]);
    let mut row = 0;
    while row < rows {
        let count = tile::next_rows(rows - row, V::TILE_ROWS);
        with_rows!(ROWS = count, V::TILE_ROWS, {
            for columns in steps(0..sums.width, Pair::<V>::LANES) {
                let panel = (panels[columns.start * depth..].as_ptr(), Pair::<V>::LANES);
                // SAFETY: the caller vouches for this panel and for this tile of the sums.
                unsafe {
                    let tile = tile::multiply::<Pair<V>, f32, ROWS>(
                        band.at(0, row),
                        strides,
                        panel,
                        depth,
                        Prefetch::Nothing,
                    );
                    for (index, terms) in tile.into_iter().enumerate() {
                        let sum = sums.at(row + index, columns.start);
                        (Pair::load_partial(sum, columns.len()) + terms).store_partial(sum, columns.len());
                    }
                }
            }
        });
        row += count;
    }
}
