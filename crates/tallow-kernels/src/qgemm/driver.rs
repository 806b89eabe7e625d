//! Shares a quantized product among threads.
//!
//! One row streams the panels from memory and unpacks them in registers. More rows unpack a piece of a panel
//! into the first-level cache, and take it through all their tiles.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use super::format::Fixed;
use super::inputs::Inputs;
use super::tile::{self, Outputs, Stored, Unpacked};
use super::{PackedBlocks, Target};
use crate::block::{even_step, step, steps};
use crate::gemm::output::Output;
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::integers::Integers;
use crate::simd::{Vector, enter};
use crate::tile::{Lookahead, with_rows};

/// The bytes of an unpacked piece.
const PIECE_BYTES: usize = 24 << 10;
/// The most rows in one task.
const BAND_ROWS: usize = 288;
/// About how many weights are worth a task, for one row.
const TASK_WEIGHTS: usize = 48 << 10;
/// Enough tasks for the threads to finish close together.
const TASKS_PER_THREAD: usize = 32;

struct Product<'a> {
    inputs: &'a Inputs,
    weights: &'a PackedBlocks,
    output: Output<'a>,
    /// The rows that the output has, which may be one fewer than the inputs.
    rows: usize,
}

pub(super) fn multiply<I: Integers, F: Fixed>(a: &[f32], targets: &mut [Target]) {
    let depth = targets[0].weights.cols;
    let (inputs, rows) = (Inputs::new::<I>(a, depth, F::FORMAT), a.len() / depth);
    let products = Product::each(&inputs, rows, targets);
    let task = if rows == 1 { Product::stream::<I, F> } else { Product::band::<I, F> };
    share(&products, Outputs::<I>::LANES, I::TILE_ROWS, task);
}

/// Runs `task` on each band of rows and panel, as if the products' panels were those of one matrix.
fn share<'a>(
    products: &[Product<'a>],
    width: usize,
    tile_rows: usize,
    task: fn(&Product<'a>, Range<usize>, usize),
) {
    let panels_of = |product: &Product| product.weights.rows.div_ceil(width);
    let (rows, panels, threads) =
        (products[0].inputs.rows, products.iter().map(panels_of).sum(), pool::threads());
    // With few panels, only thinner bands can occupy every thread.
    let most_rows = rows.div_ceil((6 * threads).div_ceil(panels)).clamp(8 * tile_rows, BAND_ROWS);
    let band_rows = even_step(rows, most_rows, tile_rows);
    let bands = rows.div_ceil(band_rows);
    let panel_work = width * products[0].weights.cols * band_rows.min(rows).div_ceil(4);
    let run = (panels * bands / (TASKS_PER_THREAD * threads)).max(TASK_WEIGHTS.div_ceil(panel_work));
    let runs = panels.div_ceil(run);
    pool::for_each(bands * runs, &|index| {
        let (wanted, mut first) = (step(index % runs, run, panels), 0);
        for product in products {
            let end = first + panels_of(product);
            for panel in wanted.start.max(first)..wanted.end.min(end) {
                task(product, step(index / runs, band_rows, rows), panel - first);
            }
            first = end;
        }
    });
}

impl<'a> Product<'a> {
    fn each(inputs: &'a Inputs, rows: usize, targets: &'a mut [Target]) -> SmallVec<[Product<'a>; 4]> {
        let product = |Target { weights, epilogue, out }: &'a mut Target| {
            let output = Output {
                start: Shared::new(out.as_mut_ptr()),
                cols: weights.rows,
                accumulate: false,
                epilogue,
            };
            Product { inputs, weights, output, rows }
        };
        targets.iter_mut().map(product).collect()
    }

    fn stream<I: Integers, F: Fixed>(&self, _: Range<usize>, panel: usize) {
        let stored = Stored::<F>(self.weights.panel::<I>(panel), PhantomData);
        enter!(I, {
            let mut sums = [Vector::zero()];
            // SAFETY: the inputs and the panel have the same groups, and no other task has these outputs.
            unsafe {
                tile::multiply::<I, F, 1>(
                    self.inputs.at(0, 1, 0),
                    stored,
                    self.inputs.groups,
                    None,
                    &mut sums,
                );
                self.finish::<I>(&sums, 0, panel);
            }
        });
    }

    fn band<I: Integers, F: Fixed>(&self, rows: Range<usize>, panel: usize) {
        let (format, width, start) = (F::FORMAT, Outputs::<I>::LANES, self.weights.panel::<I>(panel));
        let group_len = Unpacked::group_words::<F>() * width;
        let piece_groups = even_step(self.inputs.groups, PIECE_BYTES / 4 / group_len, format.groups);
        let mut scratch = Scratch::new(piece_groups * group_len + rows.len() * width);
        let (piece, sums) = scratch.floats().split_at_mut(piece_groups * group_len);
        sums.fill(0.0);
        // SAFETY: the piece has room for its groups, and the panel has them. The scratch is aligned for vectors,
        // and has one for each row. No other task has these outputs.
        unsafe {
            let piece = Unpacked::new::<F>(piece.as_mut_ptr());
            let sums = std::slice::from_raw_parts_mut(sums.as_mut_ptr().cast(), rows.len());
            for groups in steps(0..self.inputs.groups, piece_groups) {
                let [stored, next] =
                    [groups.start, groups.end].map(|at| start.add(format.header_at(at) * width));
                enter!(I, piece.fill::<I, F>(Stored(stored, PhantomData), groups.len()));
                let step = (format.header_at(piece_groups) * width).div_ceil(groups.len());
                self.tiles::<I, F::Like>(piece, groups, rows.start, Lookahead { start: next, step }, sums);
            }
            self.finish::<I>(&sums[..rows.end.min(self.rows) - rows.start], rows.start, panel);
        }
    }

    /// # Safety
    /// The piece must hold these groups, and the rows of `sums` be whole tiles of the inputs.
    unsafe fn tiles<I: Integers, F: Fixed>(
        &self,
        piece: Unpacked,
        groups: Range<usize>,
        first_row: usize,
        mut ahead: Lookahead,
        sums: &mut [Outputs<I>],
    ) {
        // Every tile prefetches its share, so that memory is kept evenly busy.
        ahead.step = ahead.step.div_ceil(sums.len().div_ceil(I::TILE_ROWS));
        enter!(I, {
            for (index, sums) in sums.chunks_mut(I::TILE_ROWS).enumerate() {
                let inputs = self.inputs.at(first_row + index * I::TILE_ROWS, sums.len(), groups.start);
                with_rows!(@among [2 4 6 8] ROWS, sums.len(), I::TILE_ROWS, {
                    let Some(sums) = sums.first_chunk_mut::<ROWS>() else { return };
                    let mut in_registers = *sums;
                    // SAFETY: the caller vouches for the piece and the tile.
                    unsafe { tile::multiply::<I, F, ROWS>(inputs, piece, groups.len(), Some(ahead), &mut in_registers) };
                    *sums = in_registers;
                });
                ahead.start = ahead.start.wrapping_add(ahead.step * groups.len());
            }
        })
    }

    /// # Safety
    /// These rows of the panel's outputs must exist, and nothing else may use them meanwhile.
    #[inline(never)]
    unsafe fn finish<I: Integers>(&self, sums: &[Outputs<I>], first_row: usize, panel: usize) {
        let cols = step(panel, Outputs::<I>::LANES, self.output.cols);
        let (tiles, rest) = sums.as_chunks::<8>();
        enter!(I, {
            // SAFETY: the caller vouches for the outputs.
            unsafe {
                for (index, &tile) in tiles.iter().enumerate() {
                    self.output.finish(tile, first_row + 8 * index, cols.start, cols.len());
                }
                for (index, &row) in rest.iter().enumerate() {
                    self.output.finish([row], first_row + 8 * tiles.len() + index, cols.start, cols.len());
                }
            }
        });
    }
}
