//! The weight's gradient: a small matrix that is a sum over every pixel.
//!
//! The pixels are cut into shares, whose number depends only on the sizes. Each share sums into a matrix of
//! its own, and those are then added in order.

use std::ops::Range;

use super::{Conv, depthwise};
use crate::block::{Block, Rows, even_step, step, steps};
use crate::map::{self, Binary, Source};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{Pair, Simd, Vector, dispatch, enter};
use crate::tile::{self, with_rows};
use crate::window::Windows;

/// Pixels whose products are summed in registers.
const BAND_PIXELS: usize = 128;
/// The most output channels in one task, whose gradients for a band stay in cache.
const TASK_CHANNELS: usize = 128;
/// The most elements in all the shares' matrices.
const SHARES_LEN: usize = 512 * 1024;
const MAX_SHARES: usize = 64;

pub(super) fn gradient(conv: &Conv, x: &[f32], y: &[f32], out: &mut [f32]) {
    let (pixels, len, channels) = (conv.pixels(), out.len(), conv.output_channels());
    let share_pixels = pixels.div_ceil((SHARES_LEN / len).clamp(1, MAX_SHARES)).max(2 * BAND_PIXELS);
    let shares = pixels.div_ceil(share_pixels).max(1);
    let mut scratch = Scratch::new((shares - 1) * len);
    let others = scratch.floats();
    let (first, rest) = (Shared::new(out.as_mut_ptr()), Shared::new(others.as_mut_ptr()));
    let matrix = |share: usize| if share == 0 { first.at(0) } else { rest.at((share - 1) * len) };
    if conv.is_depthwise() {
        let windows = Windows::sliding(conv.slides);
        dispatch!(V => pool::for_each(shares, &|share| {
            // SAFETY: a share's matrix is `len` long, and this task alone has it.
            let sums = unsafe { std::slice::from_raw_parts_mut(matrix(share), len) };
            depthwise::gradient::<V>(&windows, channels, x, y, step(share, share_pixels, pixels), sums);
        }));
    } else {
        let runs = conv.width.div_ceil(TASK_CHANNELS);
        dispatch!(V => pool::for_each(shares * conv.groups * runs, &|task| {
            let (share, group) = (task / runs / conv.groups, task / runs % conv.groups);
            let run = step(task % runs, TASK_CHANNELS, conv.width);
            let columns = group * conv.width + run.start..group * conv.width + run.end;
            let sums = Rows { start: matrix(share).wrapping_add(columns.start), width: run.len(), stride: channels };
            let y = Block::row_major(y, [pixels, channels], channels).slice(0..pixels, columns);
            // SAFETY: these columns of this share's matrix are this task's alone.
            unsafe { sum_share::<V>(conv, x, y, group, step(share, share_pixels, pixels), sums) }
        }));
    }
    for other in others.chunks_exact(len) {
        map::binary(Binary::Add, Source::Output, Source::Slice(other), out);
    }
}

/// Sets `sums` to the transposed patches of some pixels times their rows of `y`.
///
/// # Safety
/// `sums` must be as wide as `y`, and valid to read and write for a row for each element of a patch.
unsafe fn sum_share<V: Simd>(
    conv: &Conv,
    x: &[f32],
    y: Block,
    group: usize,
    pixels: Range<usize>,
    sums: Rows,
) {
    let (stride, lanes) = (conv.patch_stride::<V>(), Pair::<V>::LANES);
    for row in 0..conv.patch_len() {
        // SAFETY: the caller vouches for this row.
        unsafe { sums.at(row, 0).write_bytes(0, sums.width) };
    }
    let band_pixels = even_step(pixels.len(), BAND_PIXELS, 1);
    let mut scratch = Scratch::new(band_pixels * (stride + sums.width.next_multiple_of(lanes)));
    let (patches, panels) = scratch.floats().split_at_mut(band_pixels * stride);
    for band in steps(pixels, band_pixels) {
        conv.gather::<V>(x, group, band.clone(), patches);
        for (columns, panel) in steps(0..sums.width, lanes).zip(panels.chunks_exact_mut(band.len() * lanes)) {
            y.slice(band.clone(), columns).pack::<V>(lanes, panel);
        }
        let patches = Block::row_major(patches, [band.len(), conv.patch_len()], stride);
        // SAFETY: the panels were just packed, and the caller vouches for the sums.
        enter!(V, unsafe { add_product::<V>(patches, panels, sums) });
    }
}

/// # Safety
/// `panels` must hold a row for each of the patches' rows and `sums.width` columns, and `sums` be valid to
/// read and write for a row for each of the patches' columns, which are contiguous.
#[inline(always)]
unsafe fn add_product<V: Simd>(patches: Block, panels: &[f32], sums: Rows) {
    let ([depth, rows], strides) = (patches.shape(), [1, patches.strides()[0]]);
    let mut row = 0;
    while row < rows {
        let count = tile::next_rows(rows - row, V::TILE_ROWS);
        with_rows!(ROWS = count, V::TILE_ROWS, {
            for columns in steps(0..sums.width, Pair::<V>::LANES) {
                let panel = panels[columns.start * depth..].as_ptr();
                // SAFETY: the caller vouches for this panel and for this tile of the sums.
                unsafe {
                    let tile =
                        tile::multiply::<Pair<V>, f32, ROWS>(patches.at(0, row), strides, panel, depth, None);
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
