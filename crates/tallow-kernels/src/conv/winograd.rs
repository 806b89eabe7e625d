//! 3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which needs a quarter of the multiplications, or for small
//! images by F(2 × 2, 3 × 3), which needs four ninths.
//!
//! A tile of 6 × 6 input pixels and the weight are both evaluated at the points 0, ±1, ±2 and ∞ along each axis.
//! There the convolution is 36 matrix products, from which the tile's 4 × 4 outputs are interpolated. The smaller
//! tile goes without ±2.

use std::ops::Range;

use super::Conv;
use crate::block::{even_step, step, steps};
use crate::gemm::output::Output;
use crate::gemm::{Elements, Epilogue, Matrix, Packed, Panels, Rhs, gemm_with};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{MAX_LANES, Pair, Simd, Vector, enter, inlined};
use crate::window::Slide;

const MAX_POINTS: usize = 6;
/// With fewer channels the transforms cost more than they save.
const LEAST_CHANNELS: usize = 32;
/// With fewer tiles in an image, reading the larger weight does.
const LEAST_TILES: usize = 9;

/// A weight at all the points.
pub(super) struct Weight {
    /// The side of a tile's outputs: 2 or 4.
    outputs: usize,
    /// A `[depth, width]` matrix for each pair of points. They are side by side, so that the product with one
    /// prefetches the next.
    matrices: Packed,
}

/// The columns from one pair of points to the next, which are whole panels on any instruction set.
fn padded_width(conv: &Conv) -> usize {
    conv.width.next_multiple_of(2 * MAX_LANES)
}

fn suits(conv: &Conv, outputs: usize) -> bool {
    let [deep, down, across] = conv.slides;
    let is_plain = |slide: Slide| {
        (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1) && slide.output >= 2 * outputs
    };
    (deep == Slide::UNIT && conv.groups == 1 && is_plain(down) && is_plain(across))
        && conv.depth.min(conv.width) >= LEAST_CHANNELS
        && down.output.div_ceil(outputs) * across.output.div_ceil(outputs) >= LEAST_TILES
}

impl Weight {
    /// For the largest tile that suits `conv`, if any does.
    pub fn new(conv: &Conv, weight: &[f32]) -> Option<Weight> {
        let outputs = [4, 2].into_iter().find(|&outputs| suits(conv, outputs))?;
        let factors: &[[f32; 3]] = match outputs {
            2 => &[[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]],
            _ => &[
                [1.0 / 4.0, 0.0, 0.0],
                [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
                [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
                [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
                [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
                [0.0, 0.0, 1.0],
            ],
        };
        let (points, width) = (factors.len(), padded_width(conv));
        let mut all = vec![0.0; points * points * width * conv.depth];
        for (point, matrix) in all.chunks_exact_mut(width * conv.depth).enumerate() {
            for (row, filter) in
                matrix.chunks_exact_mut(conv.depth).zip(weight.chunks_exact(conv.patch_len()))
            {
                for (tap, values) in filter.chunks_exact(conv.depth).enumerate() {
                    let factor = factors[point / points][tap / 3] * factors[point % points][tap % 3];
                    row.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
                }
            }
        }
        let all = Matrix::row_major(&all, points * points * width, conv.depth).transposed();
        Some(Weight { outputs, matrices: Packed::new(all) })
    }

    pub fn multiply<V: Simd>(&self, conv: &Conv, x: &[f32], epilogue: &[Epilogue], out: &mut [f32]) {
        let output =
            Output { start: Shared::new(out.as_mut_ptr()), cols: conv.width, accumulate: false, epilogue };
        let through = if self.outputs == 2 { through_points::<V, 2> } else { through_points::<V, 4> };
        let tiles =
            conv.slides.iter().fold(conv.batch, |tiles, slide| tiles * slide.output.div_ceil(self.outputs));
        // Each run of tiles reads the whole weight, so a larger weight calls for longer runs.
        let run = even_step(tiles, (conv.depth / 2).clamp(3 * V::TILE_ROWS, 64), 1);
        let task = |index| through(conv, x, self.matrices.panels(), step(index, run, tiles), &output);
        // A few runs leave the pool to their stages.
        let runs = tiles.div_ceil(run);
        if runs < 3 * pool::threads() { (0..runs).for_each(task) } else { pool::for_each(runs, &task) }
    }
}

/// Here and below, a list's items past the tile's points count for nothing.
#[inline(always)]
fn evaluate<W: Vector, const OUTPUTS: usize>([a, b, c, d, e, f]: [W; MAX_POINTS]) -> [W; MAX_POINTS] {
    if OUTPUTS == 2 {
        return [a - c, b + c, c - b, d - b, e, f];
    }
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
fn interpolate<W: Vector, const OUTPUTS: usize>([a, b, c, d, e, f]: [W; MAX_POINTS]) -> [W; OUTPUTS] {
    let (even_1, odd_1, even_2, odd_2) = (b + c, b - c, d + e, d - e);
    let mut outputs = [a; OUTPUTS];
    match OUTPUTS {
        2 => outputs.copy_from_slice(&[a + even_1, odd_1 + d]),
        _ => outputs.copy_from_slice(&[
            a + even_1 + even_2,
            odd_2.mul_add(W::splat(2.0), odd_1),
            even_2.mul_add(W::splat(4.0), even_1),
            odd_2.mul_add(W::splat(8.0), odd_1) + f,
        ]),
    }
    outputs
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
    fn new(pairs: usize, tiles: usize, row_len: usize) -> AtPoints {
        let matrix_len = (tiles * row_len).next_multiple_of(16) | 16;
        let mut memory = Scratch::new(pairs * matrix_len);
        AtPoints { start: Shared::new(memory.floats().as_mut_ptr()), row_len, matrix_len, _memory: memory }
    }

    #[inline(always)]
    fn at(&self, point: usize, tile: usize, channel: usize) -> *mut f32 {
        self.start.at(point * self.matrix_len + tile * self.row_len + channel)
    }
}

fn through_points<V: Simd, const OUTPUTS: usize>(
    conv: &Conv,
    x: &[f32],
    weight: Panels,
    tiles: Range<usize>,
    output: &Output,
) {
    let (count, pairs) = (tiles.len(), (OUTPUTS + 2).pow(2));
    let inputs = AtPoints::new(pairs, count, conv.depth.next_multiple_of(V::LANES));
    let products = AtPoints::new(pairs, count, conv.width);
    // SAFETY: a task has a tile's rows, or a point's matrices, to itself, and each stage ends before the next.
    unsafe {
        pool::for_each(count, &|row| {
            enter!(V, evaluate_tile::<V, OUTPUTS>(conv, x, tiles.start + row, &inputs, row))
        });
        pool::for_each(pairs, &|point| {
            let data = Elements::F32(std::slice::from_raw_parts(inputs.at(point, 0, 0), inputs.matrix_len));
            let row_stride = inputs.row_len as isize;
            let a = Matrix { data, offset: 0, rows: count, cols: conv.depth, row_stride, col_stride: 1 };
            let out = std::slice::from_raw_parts_mut(products.at(point, 0, 0), count * conv.width);
            let b = weight.columns(point * padded_width(conv), conv.width);
            gemm_with::<V>(a, Rhs::Packed(b), &[], out);
        });
        pool::for_each(count, &|row| {
            enter!(V, interpolate_tile::<V, OUTPUTS>(conv, &products, row, tiles.start + row, output))
        });
    }
}

/// A tile's image, and its first output along both axes.
#[inline(always)]
fn place<const OUTPUTS: usize>(conv: &Conv, tile: usize) -> [usize; 3] {
    let [_, down, across] = conv.slides.map(|slide| slide.output.div_ceil(OUTPUTS));
    [tile / across / down, tile / across % down * OUTPUTS, tile % across * OUTPUTS]
}

/// # Safety
/// Nothing else may use this row of `to` meanwhile.
#[inline(always)]
unsafe fn evaluate_tile<V: Simd, const OUTPUTS: usize>(
    conv: &Conv,
    x: &[f32],
    tile: usize,
    to: &AtPoints,
    row: usize,
) {
    let ([image, top, left], [_, down, across]) = (place::<OUTPUTS>(conv, tile), conv.slides);
    let (points, mut pixels) = (OUTPUTS + 2, [[None; MAX_POINTS]; MAX_POINTS]);
    for index in 0..points * points {
        let (height, column) = (down.position(top, index / points), across.position(left, index % points));
        if height < down.input && column < across.input {
            pixels[index / points][index % points] = Some(
                &x[((image * down.input + height) * across.input + column) * conv.depth..][..conv.depth],
            );
        }
    }
    for channels in steps(0..conv.depth, V::LANES) {
        let mut columns = [[V::zero(); MAX_POINTS]; MAX_POINTS];
        for (height, pixels) in pixels[..points].iter().enumerate() {
            let read = inlined!(|column: usize| match pixels[column] {
                // SAFETY: the pixel has these channels.
                Some(pixel) => unsafe { V::load_partial(pixel.as_ptr().add(channels.start), channels.len()) },
                None => V::zero(),
            });
            let values = evaluate::<V, OUTPUTS>([read(0), read(1), read(2), read(3), read(4), read(5)]);
            columns.iter_mut().zip(values).for_each(|(column, value)| column[height] = value);
        }
        for (column, values) in columns[..points].iter().enumerate() {
            for (height, value) in evaluate::<V, OUTPUTS>(*values)[..points].iter().enumerate() {
                // SAFETY: the row is whole vectors, and the caller vouches for it.
                unsafe { value.store(to.at(height * points + column, row, channels.start)) }
            }
        }
    }
}

/// # Safety
/// Nothing may write to this row of `from` meanwhile, or use the tile's outputs.
#[inline(always)]
unsafe fn interpolate_tile<V: Simd, const OUTPUTS: usize>(
    conv: &Conv,
    from: &AtPoints,
    row: usize,
    tile: usize,
    output: &Output,
) {
    let ([image, top, left], [_, down, across]) = (place::<OUTPUTS>(conv, tile), conv.slides);
    for channels in steps(0..conv.width, Pair::<V>::LANES) {
        let (points, mut rows) = (OUTPUTS + 2, [[Pair::<V>::zero(); MAX_POINTS]; OUTPUTS]);
        for column in 0..points {
            let at = inlined!(|height: usize| match height < points {
                // SAFETY: the row has these channels.
                true => unsafe {
                    Pair::load_partial(from.at(height * points + column, row, channels.start), channels.len())
                },
                false => Pair::zero(),
            });
            let values = interpolate::<_, OUTPUTS>([at(0), at(1), at(2), at(3), at(4), at(5)]);
            rows.iter_mut().zip(values).for_each(|(row, value)| row[column] = value);
        }
        for (height, values) in rows.iter().enumerate().take(down.output - top) {
            let results = interpolate::<_, OUTPUTS>(*values);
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
