//! One band of rows times one panel, tile by tile.

use std::ops::Range;

use super::Epilogue;
use super::output::Output;
use crate::block::Block;
use crate::memory::CACHE_LINE;
use crate::simd::{Element, Pair, Simd, Vector, enter, prefetch};
use crate::tile::{self, Lookahead, Prefetch, with_rows};

/// A part of the output that is at most a panel wide.
pub(super) struct Strip<'a> {
    /// The left side's rows, each contiguous.
    pub band: Block<'a>,
    pub first_row: usize,
    pub cols: Range<usize>,
    pub output: &'a Output<'a>,
    /// Whether the panel was packed just now, and so is in cache.
    pub has_fresh_panel: bool,
}

impl Strip<'_> {
    /// Multiplies the band by `panel`, while prefetching `next_width` elements at `next` for each step
    /// of depth.
    ///
    /// # Safety
    /// The strip must lie within the output, and nothing else may use that part meanwhile.
    #[inline(always)]
    pub unsafe fn compute<V: Simd, E: Element, Next>(
        &self,
        panel: &[E],
        next: *const Next,
        next_width: usize,
    ) {
        let (next, next_bytes) = (next.cast(), next_width * size_of::<Next>());
        // SAFETY: the caller's promise is the same.
        unsafe { self.compute_tiles::<V, E>(panel, next, next_bytes) }
    }

    unsafe fn compute_tiles<V: Simd, E: Element>(&self, panel: &[E], next: *const u8, next_bytes: usize) {
        let [rows, depth] = self.band.shape();
        assert!(self.band.has_contiguous_rows() && depth * Pair::<V>::LANES <= panel.len());
        enter!(V, {
            // A few rows are done before the next panel can arrive, so their first tile streams its own.
            let streams = !self.has_fresh_panel && rows < 2 * V::TILE_ROWS;
            // The other tiles each prefetch a share, so that memory is kept evenly busy. They skip no lines, since
            // gaps would stop the processor's own prefetching.
            let step = next_bytes.div_ceil(if streams { 1 } else { rows.div_ceil(V::TILE_ROWS) });
            let mut ahead = Lookahead { start: next, step: step.min(CACHE_LINE) };
            let mut row = 0;
            while row < rows {
                let count = tile::next_rows(rows - row, V::TILE_ROWS);
                let is_streaming = streams && row == 0;
                // SAFETY: these rows are in the strip, and the operands were checked above.
                with_rows!(ROWS = count, V::TILE_ROWS, unsafe {
                    self.compute_tile::<V, E, ROWS>(row, panel.as_ptr(), ahead, is_streaming)
                });
                if !is_streaming {
                    ahead.start = ahead.start.wrapping_add(ahead.step * depth);
                }
                row += count;
            }
        })
    }

    #[inline(always)]
    unsafe fn compute_tile<V: Simd, E: Element, const ROWS: usize>(
        &self,
        row: usize,
        panel: *const E,
        ahead: Lookahead,
        is_streaming: bool,
    ) {
        let offset = (self.first_row + row) * self.output.cols + self.cols.start;
        self.prefetch_rows::<V, ROWS>(self.output.start.at(offset));
        for step in self.output.epilogue {
            if let Epilogue::Residual(residual) = step {
                self.prefetch_rows::<V, ROWS>(residual.as_ptr().wrapping_add(offset));
            }
        }
        let (a, strides, depth) = (self.band.at(row, 0), [self.band.strides()[0], 1], self.band.shape()[1]);
        let (panel, first_row, cols) = ((panel, Pair::<V>::LANES), self.first_row + row, self.cols.len());
        // SAFETY: the caller vouches for the operands and for this tile of the output.
        unsafe {
            // The other cases are kept apart, so that a whole tile stays small and in registers.
            let spilled = if cols <= V::LANES {
                let sums =
                    enter!(V, tile::multiply::<V, E, ROWS>(a, strides, panel, depth, Prefetch::Later(ahead)));
                let mut widened = [Pair::zero(); ROWS];
                widened.iter_mut().zip(sums).for_each(|(wide, sum)| wide.0 = sum);
                widened
            } else {
                // Each call is compiled for its own way of prefetching.
                let sums = match is_streaming {
                    true => tile::multiply::<Pair<V>, E, ROWS>(a, strides, panel, depth, Prefetch::Panel),
                    false => {
                        tile::multiply::<Pair<V>, E, ROWS>(a, strides, panel, depth, Prefetch::Later(ahead))
                    }
                };
                if cols == Pair::<V>::LANES {
                    return self.output.finish(sums, first_row, self.cols.start, Pair::<V>::LANES);
                }
                sums
            };
            enter!(V, self.output.finish(spilled, first_row, self.cols.start, cols));
        }
    }

    /// Counts cache lines from each row's end: if a row starts within a line, the strip to the left has brought that in.
    #[inline(always)]
    fn prefetch_rows<V: Simd, const ROWS: usize>(&self, first: *const f32) {
        for row in 0..ROWS {
            let last = first.wrapping_add(row * self.output.cols + self.cols.len() - 1);
            for line in 0..size_of::<Pair<V>>().div_ceil(CACHE_LINE) {
                prefetch(last.wrapping_byte_sub(line * CACHE_LINE));
            }
        }
    }
}
