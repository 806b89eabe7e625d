//! One band of rows times one panel, tile by tile, with the epilogue.

use std::ops::Range;

use super::Epilogue;
use crate::block::Block;
use crate::map::{Source, Unary, unary_with};
use crate::math::relu;
use crate::memory::Shared;
use crate::simd::{Element, Pair, Simd, Vector, enter, prefetch};
use crate::tile::{self, Lookahead, with_rows};

/// The row-major result, and how sums enter it.
pub(super) struct Output<'a> {
    pub start: Shared<f32>,
    pub cols: usize,
    /// Whether it holds the sums of earlier passes.
    pub accumulate: bool,
    /// Steps whose operands match the result's shape.
    pub epilogue: &'a [Epilogue<'a>],
}

/// A part of the output that is at most a panel wide.
pub(super) struct Strip<'a> {
    /// The left side's rows, each contiguous.
    pub band: Block<'a>,
    pub first_row: usize,
    pub cols: Range<usize>,
    pub output: &'a Output<'a>,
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
            // Every tile prefetches its share, so that memory is kept evenly busy.
            let mut ahead = Lookahead { start: next, step: next_bytes.div_ceil(rows.div_ceil(V::TILE_ROWS)) };
            let mut row = 0;
            while row < rows {
                let count = tile::next_rows(rows - row, V::TILE_ROWS);
                // SAFETY: these rows are in the strip, and the operands were checked above.
                with_rows!(ROWS = count, V::TILE_ROWS, unsafe {
                    self.compute_tile::<V, E, ROWS>(row, panel.as_ptr(), ahead)
                });
                ahead.start = ahead.start.wrapping_add(ahead.step * depth);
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
    ) {
        let offset = (self.first_row + row) * self.output.cols + self.cols.start;
        self.prefetch_rows::<ROWS>(self.output.start.at(offset));
        if let Some(Epilogue::Residual(residual)) = self.output.epilogue.last() {
            self.prefetch_rows::<ROWS>(residual.as_ptr().wrapping_add(offset));
        }
        let (a, strides, depth) = (self.band.at(row, 0), [self.band.strides()[0], 1], self.band.shape()[1]);
        // SAFETY: the caller vouches for the operands and for this tile of the output.
        unsafe {
            let sums = tile::multiply::<Pair<V>, E, ROWS>(a, strides, panel, depth, Some(ahead));
            if self.cols.len() == Pair::<V>::LANES {
                self.finish(sums, offset, Pair::<V>::LANES);
            } else {
                // Kept apart, so that the common case stays small and in registers.
                let spilled = sums;
                enter!(V, self.finish(spilled, offset, self.cols.len()));
            }
        }
    }

    /// If rows straddle two cache lines, the strip to the left has brought in the first.
    #[inline(always)]
    fn prefetch_rows<const ROWS: usize>(&self, first: *const f32) {
        for row in 0..ROWS {
            prefetch(first.wrapping_add(row * self.output.cols + self.cols.len() - 1));
        }
    }

    /// Adds earlier passes' sums, applies the epilogue and stores the tile, which starts at `offset`.
    #[inline(always)]
    unsafe fn finish<V: Simd, const ROWS: usize>(
        &self,
        mut sums: [Pair<V>; ROWS],
        offset: usize,
        cols: usize,
    ) {
        let &Output { cols: stride, accumulate, epilogue, .. } = self.output;
        let out = self.output.start.at(offset);
        // SAFETY: the caller vouches for this tile of the output, and the epilogue's operands match it.
        unsafe {
            if accumulate {
                add_rows(&mut sums, out, stride, cols);
            }
            for step in epilogue {
                match *step {
                    Epilogue::Bias(bias) => add_rows(&mut sums, bias.as_ptr().add(self.cols.start), 0, cols),
                    Epilogue::Residual(residual) => {
                        add_rows(&mut sums, residual.as_ptr().add(offset), stride, cols)
                    }
                    Epilogue::Activation(Unary::Relu) => {
                        for sum in &mut sums {
                            *sum = relu(*sum);
                        }
                    }
                    Epilogue::Activation(op) => {
                        let mut spilled = sums;
                        unary_with::<V>(op, Source::Output, Vector::as_floats(&mut spilled));
                        sums = spilled;
                    }
                }
            }
            for (row, sum) in sums.iter().enumerate() {
                sum.store_partial(out.add(row * stride), cols);
            }
        }
    }
}

/// # Safety
/// `from` must be valid for reading `cols` elements in as many rows as `sums` has.
#[inline(always)]
unsafe fn add_rows<W: Vector>(sums: &mut [W], from: *const f32, stride: usize, cols: usize) {
    for (row, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller vouches for this row.
        *sum = *sum + unsafe { W::load_partial(from.add(row * stride), cols) };
    }
}
