//! The weight's gradient: the transposed patches times the output's gradient, a sum over every pixel.

use super::{Conv, depthwise};
use crate::block::{Block, Rows, step};
use crate::gemm::deep::{TASK_COLS, in_shares, sum_products};
use crate::simd::Simd;
use crate::window::Windows;

pub(super) fn gradient<V: Simd>(conv: &Conv, x: &[f32], y: &[f32], out: &mut [f32]) {
    let (pixels, len, channels) = (conv.pixels(), out.len(), conv.output_channels());
    if conv.is_depthwise() {
        return Windows::with(conv.slides, false, |windows| {
            in_shares(pixels, 1, out, |_, share, matrix| {
                // SAFETY: a share's matrix is `len` long, and its one block has all of it.
                let sums = unsafe { std::slice::from_raw_parts_mut(matrix, len) };
                depthwise::gradient::<V>(windows, channels, x, y, share, sums);
            })
        });
    }
    let (runs, y) = (conv.width.div_ceil(TASK_COLS), Block::row_major(y, [pixels, channels], channels));
    in_shares(pixels, conv.groups * runs, out, |block, share, matrix| {
        let (group, run) = (block / runs, step(block % runs, TASK_COLS, conv.width));
        let cols = group * conv.width + run.start..group * conv.width + run.end;
        let sums = Rows { start: matrix.wrapping_add(cols.start), width: cols.len(), stride: channels };
        let patches = [conv.patch_len(), conv.patch_stride::<V>()];
        let gather = |band, to: &mut [f32]| conv.gather::<V>(x, group, band, to);
        // SAFETY: these columns of this share's matrix are this task's alone.
        unsafe { sum_products::<V>(patches, &gather, y.slice(0..pixels, cols), share, sums) }
    });
}
