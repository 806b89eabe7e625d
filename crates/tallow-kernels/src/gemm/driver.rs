//! Cuts a product into pieces that fit the caches, and shares them among threads.
//!
//! A task takes a band of the left side's rows, which stays in the second-level cache, through a run
//! of the right side's panels. While it works on one panel it prefetches the next, and on the last
//! the next band, so both stream from memory behind the arithmetic. A left side whose rows are slices of
//! `f32` is read in place.

use std::ops::Range;

use super::output::Output;
use super::packed::pack_panels;
use super::strip::Strip;
use super::{Elements, Epilogue, Matrix, Rhs, with_block};
use crate::block::{even_step, step, steps};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{Element, Pair, Simd, Vector};

/// The deepest sum that one pass over the output adds.
const PASS_DEPTH: usize = 2048;
/// Elements in a band of the left side, for each column of a panel: processors with wider vectors have larger caches.
const BAND_LEN_PER_COLUMN: usize = 2048;
/// Elements in a slab of the right side.
const SLAB_LEN: usize = 1024 * 1024;
/// Multiply-adds below which a pass stays on the calling thread.
const PARALLEL_WORK: usize = 192 * 1024;
/// Multiply-adds below which a task is made only to occupy an idle thread.
const TASK_WORK: usize = 256 * 1024;
/// Enough tasks for the threads to finish close together.
const TASKS_PER_THREAD: usize = 48;

/// Where a pass finds its panels.
#[derive(Clone, Copy)]
enum Supply<'a> {
    /// Laid out already: the pass's first panel is at `offset`, and the others follow `stride` apart.
    Ready { data: Elements<'a>, offset: usize, stride: usize },
    /// Packed one at a time, just before their only use.
    OnDemand(Matrix<'a>),
}

/// Some of the depth, for some of the columns, for all rows.
struct Pass<'a> {
    a: Matrix<'a>,
    panels: Supply<'a>,
    depth: Range<usize>,
    cols: Range<usize>,
    band_rows: usize,
    output: Output<'a>,
}

/// `gemm`, for sizes that are checked and not 0.
pub(super) fn multiply<V: Simd>(a: Matrix, b: Rhs, n: usize, epilogue: &[Epilogue], out: &mut [f32]) {
    let (m, k, width) = (a.rows, a.cols, Pair::<V>::LANES);
    // This alone decides the order of the additions, so it depends on nothing but `k`.
    let pass_depth = even_step(k, PASS_DEPTH, 1);
    let fitting = BAND_LEN_PER_COLUMN * width / pass_depth.max(256);
    // A single band reads the right side only once, which is worth a tighter fit.
    let band_rows = even_step(m, if m <= 2 * fitting { m } else { fitting }, V::TILE_ROWS);
    // Every band reads the same slab of the right side, so that should stay in the last-level cache.
    let is_reread = m > band_rows;
    let slab_cols = if is_reread { even_step(n, SLAB_LEN / pass_depth, width) } else { n };
    for cols in steps(0..n, slab_cols) {
        for depth in steps(0..k, pass_depth) {
            let mut scratch;
            let panels = match b {
                Rhs::Packed(b) => {
                    let offset = cols.start * k + depth.start * width;
                    Supply::Ready { data: b.data::<V>(), offset, stride: k * width }
                }
                Rhs::Plain(b) if is_reread => {
                    scratch = Scratch::new(pass_depth * slab_cols);
                    let slab = scratch.floats();
                    // SAFETY: the slab holds this depth of `slab_cols` columns, which is whole panels.
                    with_block!(b, b => unsafe {
                        pack_panels::<V, _, f32>(b.slice(depth.clone(), cols.clone()), slab.as_mut_ptr())
                    });
                    Supply::Ready { data: Elements::F32(slab), offset: 0, stride: depth.len() * width }
                }
                Rhs::Plain(b) => Supply::OnDemand(b),
            };
            let (start, epilogue) =
                (Shared::new(out.as_mut_ptr()), if depth.end == k { epilogue } else { &[] });
            let output = Output { start, cols: n, accumulate: depth.start > 0, epilogue };
            Pass { a, panels, depth, cols: cols.clone(), band_rows, output }.run::<V>();
        }
    }
}

impl Pass<'_> {
    fn run<V: Simd>(&self) {
        let (m, width) = (self.a.rows, Pair::<V>::LANES);
        let panels = self.cols.len().div_ceil(width);
        // A few rows take as long as a whole tile: they wait for memory instead.
        let work = |rows: usize| rows.max(V::TILE_ROWS).saturating_mul(self.depth.len() * width);
        if work(m).saturating_mul(panels) < PARALLEL_WORK || pool::threads() == 1 {
            return steps(0..m, self.band_rows).for_each(|rows| self.task::<V>(rows, 0..panels));
        }
        // With few panels, only thinner bands can occupy every thread.
        let least_bands = (4 * pool::threads()).div_ceil(panels);
        let band_rows = match self.panels {
            Supply::Ready { .. } => {
                self.band_rows.min(m.div_ceil(least_bands).next_multiple_of(V::TILE_ROWS))
            }
            Supply::OnDemand(_) => self.band_rows,
        };
        let bands = m.div_ceil(band_rows);
        // Each task copies a band that cannot be read in place, so then there are fewer of them.
        let tasks_per_thread = if self.a.contiguous_rows().is_some() { TASKS_PER_THREAD } else { 2 };
        let runs = (tasks_per_thread * pool::threads()).div_ceil(bands);
        let worthwhile = (bands * panels).div_ceil(pool::threads()).min(TASK_WORK.div_ceil(work(band_rows)));
        let run_len = panels.div_ceil(runs).max(worthwhile);
        let runs = panels.div_ceil(run_len);
        pool::for_each(bands * runs, &|task| {
            self.task::<V>(step(task / runs, band_rows, m), step(task % runs, run_len, panels));
        });
    }

    fn task<V: Simd>(&self, rows: Range<usize>, panels: Range<usize>) {
        let mut scratch;
        let band = match self.a.contiguous_rows() {
            Some(a) => a.slice(rows.clone(), self.depth.clone()),
            None => {
                // An odd number of cache lines spreads the rows over the cache's sets.
                let stride = self.depth.len().next_multiple_of(16) | 16;
                scratch = Scratch::new(rows.len() * stride);
                let copy = scratch.floats();
                with_block!(self.a, a => a.slice(rows.clone(), self.depth.clone()).pack::<V>(stride, copy))
            }
        };
        let has_fresh_panel = matches!(self.panels, Supply::OnDemand(_));
        let strip = |panel: usize| {
            let cols = step(panel, Pair::<V>::LANES, self.cols.len());
            let cols = self.cols.start + cols.start..self.cols.start + cols.end;
            Strip { band, first_row: rows.start, cols, output: &self.output, has_fresh_panel }
        };
        match self.panels {
            Supply::Ready { data, offset, stride } => {
                for panel in panels {
                    let start = offset + panel * stride;
                    match data {
                        Elements::F32(data) => self.ready::<V, _>(strip(panel), &data[start..], stride),
                        Elements::F16(data) => self.ready::<V, _>(strip(panel), &data[start..], stride),
                        Elements::BF16(data) => self.ready::<V, _>(strip(panel), &data[start..], stride),
                    }
                }
            }
            Supply::OnDemand(b) => with_block!(b, b => {
                let width = Pair::<V>::LANES;
                let mut scratch = Scratch::new(self.depth.len() * width);
                for strip in panels.map(strip) {
                    let source = b.slice(self.depth.clone(), strip.cols.clone());
                    source.pack::<V>(width, scratch.floats());
                    // Only the columns of a transposed weight are one run of memory, worth prefetching.
                    let is_one_run = source.strides() == [1, self.depth.len() as isize];
                    let (next, next_width) = (source.at(0, width), if is_one_run { width } else { 0 });
                    // SAFETY: the strip is within the output, and no other task has it.
                    unsafe { strip.compute::<V, f32, _>(scratch.floats(), next, next_width) };
                }
            }),
        }
    }

    fn ready<V: Simd, E: Element>(&self, strip: Strip, panel: &[E], stride: usize) {
        let [rows, depth] = strip.band.shape();
        // Only bands that are one run of memory follow each other.
        let has_next_band = strip.first_row + rows < self.a.rows
            && self.a.contiguous_rows().is_some_and(|a| a.strides()[0] == depth as isize);
        // SAFETY: the strip is within the output, and no other task has it.
        unsafe {
            if strip.cols.end == self.cols.end && has_next_band {
                strip.compute::<V, E, f32>(panel, strip.band.at(rows, 0), rows)
            } else {
                strip.compute::<V, E, E>(panel, panel.as_ptr().wrapping_add(stride), Pair::<V>::LANES)
            }
        }
    }
}
