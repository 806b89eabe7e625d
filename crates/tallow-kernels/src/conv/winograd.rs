//! 3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which needs a quarter of the multiplications.
//!
//! A tile of 6 × 6 input pixels and the weight are both evaluated at the points 0, ±1, ±2 and ∞ along each axis.
//! There the convolution is 36 matrix products, from which the tile's 4 × 4 outputs are interpolated.

use std::ops::Range;

use super::Conv;
use crate::block::{even_step, step, steps};
use crate::gemm::output::Output;
use crate::gemm::{Elements, Epilogue, Matrix, Packed, Rhs, gemm_with};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{Pair, Simd, Vector, enter, inlined};
use crate::window::Slide;

const OUTPUTS: usize = 4;
const POINTS: usize = 6;
/// With fewer channels the transforms cost more than they save.
const LEAST_CHANNELS: usize = 32;
/// With fewer tiles in an image, reading a weight four times the size does.
const LEAST_TILES: usize = 9;

pub(super) fn suits(conv: &Conv) -> bool {
    let [deep, down, across] = conv.slides;
    let is_plain =
        |slide: Slide| (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1) && slide.output >= 8;
    (deep == Slide::UNIT && conv.groups == 1 && is_plain(down) && is_plain(across))
        && conv.depth.min(conv.width) >= LEAST_CHANNELS
        && down.output.div_ceil(OUTPUTS) * across.output.div_ceil(OUTPUTS) >= LEAST_TILES
}

/// A `[depth, width]` matrix for each pair of points.
pub(super) fn transformed_weight(conv: &Conv, weight: &[f32]) -> Vec<Packed> {
    const AT_POINTS: [[f32; 3]; POINTS] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];
    let mut matrix = vec![0.0; conv.width * conv.depth];
    let at = |point: usize| {
        matrix.fill(0.0);
        for (row, filter) in matrix.chunks_exact_mut(conv.depth).zip(weight.chunks_exact(conv.patch_len())) {
            for (tap, values) in filter.chunks_exact(conv.depth).enumerate() {
                let factor = AT_POINTS[point / POINTS][tap / 3] * AT_POINTS[point % POINTS][tap % 3];
                row.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        Packed::new(Matrix::row_major(&matrix, conv.width, conv.depth).transposed())
    };
    (0..POINTS * POINTS).map(at).collect()
}

#[inline(always)]
fn evaluate<W: Vector>([a, b, c, d, e, f]: [W; POINTS]) -> [W; POINTS] {
    let (two, four, less_four) = (W::splat(2.0), W::splat(4.0), W::splat(-4.0));
    let (even_at_1, odd_at_1) = (c.mul_add(less_four, e), b.mul_add(less_four, d));
    let (even_at_2, odd_at_2) = (e - c, d - b);
    [
        (a - c).mul_add(four, even_at_2),
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        odd_at_2.mul_add(two, even_at_2),
        odd_at_2.mul_add(W::splat(-2.0), even_at_2),
        odd_at_2.mul_add(less_four, f - d),
    ]
}

#[inline(always)]
fn interpolate<W: Vector>([a, b, c, d, e, f]: [W; POINTS]) -> [W; OUTPUTS] {
    let (even_1, odd_1, even_2, odd_2) = (b + c, b - c, d + e, d - e);
    [
        a + even_1 + even_2,
        odd_2.mul_add(W::splat(2.0), odd_1),
        even_2.mul_add(W::splat(4.0), even_1),
        odd_2.mul_add(W::splat(8.0), odd_1) + f,
    ]
}

/// Some tiles' values at all the points: for each pair of points, a matrix with a row for each tile.
struct AtPoints {
    start: Shared<f32>,
    row_len: usize,
    /// An odd number of cache lines, so that a tile's values spread over the cache's sets.
    matrix_len: usize,
    _memory: Scratch,
}

impl AtPoints {
    fn new(tiles: usize, row_len: usize) -> AtPoints {
        let matrix_len = (tiles * row_len).next_multiple_of(16) | 16;
        let mut memory = Scratch::new(POINTS * POINTS * matrix_len);
        AtPoints { start: Shared::new(memory.floats().as_mut_ptr()), row_len, matrix_len, _memory: memory }
    }

    #[inline(always)]
    fn at(&self, point: usize, tile: usize, channel: usize) -> *mut f32 {
        self.start.at(point * self.matrix_len + tile * self.row_len + channel)
    }
}

pub(super) fn multiply<V: Simd>(
    conv: &Conv,
    x: &[f32],
    weight: &[Packed],
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let tiles = conv.slides.iter().fold(conv.batch, |tiles, slide| tiles * slide.output.div_ceil(OUTPUTS));
    let output =
        Output { start: Shared::new(out.as_mut_ptr()), cols: conv.width, accumulate: false, epilogue };
    // Each run of tiles reads the whole weight, so a larger weight calls for longer runs.
    let run = even_step(tiles, (conv.depth / 2).clamp(3 * V::TILE_ROWS, 64), 1);
    let (runs, task) =
        (tiles.div_ceil(run), |index| through_points::<V>(conv, x, weight, step(index, run, tiles), &output));
    // A few runs leave the pool to their stages.
    if runs < 3 * pool::threads() { (0..runs).for_each(task) } else { pool::for_each(runs, &task) }
}

fn through_points<V: Simd>(conv: &Conv, x: &[f32], weight: &[Packed], tiles: Range<usize>, output: &Output) {
    let count = tiles.len();
    let inputs = AtPoints::new(count, conv.depth.next_multiple_of(V::LANES));
    let products = AtPoints::new(count, conv.width);
    // SAFETY: a task has a tile's rows, or a point's matrices, to itself, and each stage ends before the next.
    unsafe {
        pool::for_each(count, &|row| enter!(V, evaluate_tile::<V>(conv, x, tiles.start + row, &inputs, row)));
        pool::for_each(POINTS * POINTS, &|point| {
            let data = Elements::F32(std::slice::from_raw_parts(inputs.at(point, 0, 0), inputs.matrix_len));
            let row_stride = inputs.row_len as isize;
            let a = Matrix { data, offset: 0, rows: count, cols: conv.depth, row_stride, col_stride: 1 };
            let out = std::slice::from_raw_parts_mut(products.at(point, 0, 0), count * conv.width);
            gemm_with::<V>(a, Rhs::Packed(weight[point].panels()), &[], out);
        });
        pool::for_each(count, &|row| {
            enter!(V, interpolate_tile::<V>(conv, &products, row, tiles.start + row, output))
        });
    }
}

/// A tile's image, and its first output along both axes.
#[inline(always)]
fn place(conv: &Conv, tile: usize) -> [usize; 3] {
    let [_, down, across] = conv.slides.map(|slide| slide.output.div_ceil(OUTPUTS));
    [tile / across / down, tile / across % down * OUTPUTS, tile % across * OUTPUTS]
}

/// # Safety
/// Nothing else may use this row of `to` meanwhile.
#[inline(always)]
unsafe fn evaluate_tile<V: Simd>(conv: &Conv, x: &[f32], tile: usize, to: &AtPoints, row: usize) {
    let ([image, top, left], [_, down, across]) = (place(conv, tile), conv.slides);
    let mut pixels = [[None; POINTS]; POINTS];
    for (index, pixel) in pixels.as_flattened_mut().iter_mut().enumerate() {
        let (height, column) = (down.position(top, index / POINTS), across.position(left, index % POINTS));
        if height < down.input && column < across.input {
            *pixel = Some(
                &x[((image * down.input + height) * across.input + column) * conv.depth..][..conv.depth],
            );
        }
    }
    for channels in steps(0..conv.depth, V::LANES) {
        let mut columns = [[V::zero(); POINTS]; POINTS];
        for (height, pixels) in pixels.iter().enumerate() {
            let read = inlined!(|column: usize| match pixels[column] {
                // SAFETY: the pixel has these channels.
                Some(pixel) => unsafe { V::load_partial(pixel.as_ptr().add(channels.start), channels.len()) },
                None => V::zero(),
            });
            let values = evaluate([read(0), read(1), read(2), read(3), read(4), read(5)]);
            columns.iter_mut().zip(values).for_each(|(column, value)| column[height] = value);
        }
        for (column, values) in columns.iter().enumerate() {
            for (height, value) in evaluate(*values).into_iter().enumerate() {
                // SAFETY: the row is whole vectors, and the caller vouches for it.
                unsafe { value.store(to.at(height * POINTS + column, row, channels.start)) }
            }
        }
    }
}

/// # Safety
/// Nothing may write to this row of `from` meanwhile, or use the tile's outputs.
#[inline(always)]
unsafe fn interpolate_tile<V: Simd>(conv: &Conv, from: &AtPoints, row: usize, tile: usize, output: &Output) {
    let ([image, top, left], [_, down, across]) = (place(conv, tile), conv.slides);
    for channels in steps(0..conv.width, Pair::<V>::LANES) {
        let mut rows = [[Pair::<V>::zero(); POINTS]; OUTPUTS];
        for column in 0..POINTS {
            // SAFETY: the row has these channels.
            let at = inlined!(|height: usize| unsafe {
                Pair::load_partial(from.at(height * POINTS + column, row, channels.start), channels.len())
            });
            let values = interpolate([at(0), at(1), at(2), at(3), at(4), at(5)]);
            rows.iter_mut().zip(values).for_each(|(row, value)| row[column] = value);
        }
        for (height, values) in rows.iter().enumerate().take(down.output - top) {
            let results = interpolate(*values);
            let first = (image * down.output + top + height) * across.output + left;
            // SAFETY: only pixels that the image has are stored, and the caller vouches for them.
            unsafe {
                if left + OUTPUTS <= across.output {
                    output.finish(results, first, channels.start, channels.len());
                    continue;
                }
                for (pixel, result) in (first..first + across.output - left).zip(results) {
                    output.finish([result], pixel, channels.start, channels.len());
                }
            }
        }
    }
}
