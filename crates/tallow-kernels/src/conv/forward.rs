//! The convolution itself: bands of patches times the weight.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Conv, depthwise};
use crate::block::even_step;
use crate::gemm::{Elements, Epilogue, Matrix, Packed, Panels, Rhs, apply_afterwards, gemm_with};
use crate::memory::Scratch;
use crate::pool;
use crate::simd::Simd;
use crate::window::Windows;

/// Elements in a band of patches or of results, which should stay in the second-level cache.
const BAND_LEN: usize = 24 * 1024;
/// The fewest pixels that repay reading the whole weight.
const LEAST_BAND_PIXELS: usize = 64;

/// A row for each element of a patch, and a column for each output channel.
#[derive(Clone, Copy)]
pub(super) enum Weight<'a> {
    Plain(Matrix<'a>),
    /// Each group's columns, unless the convolution is depthwise.
    Packed(&'a [Packed]),
}

impl<'a> Weight<'a> {
    fn of_group(self, conv: &Conv, group: usize) -> Rhs<'a> {
        match self {
            Self::Plain(all) => Rhs::Plain(group_of(conv, all, group)),
            Self::Packed(groups) => Rhs::Packed(groups[group].panels()),
        }
    }
}

fn group_of<'a>(conv: &Conv, weight: Matrix<'a>, group: usize) -> Matrix<'a> {
    let offset = weight.offset.wrapping_add_signed((group * conv.width) as isize * weight.col_stride);
    Matrix { offset, cols: conv.width, ..weight }
}

pub(super) fn packed_groups(conv: &Conv, weight: Matrix) -> Vec<Packed> {
    (0..conv.groups).map(|group| Packed::new(group_of(conv, weight, group))).collect()
}

pub(super) fn multiply<V: Simd>(
    conv: &Conv,
    x: &[f32],
    weight: Weight,
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let is_pointwise =
        conv.slides.iter().all(|s| (s.kernel, s.stride, s.padding, s.input) == (1, 1, 0, s.output));
    match weight {
        _ if out.is_empty() || conv.patch_len() == 0 => {
            out.fill(0.0);
            apply_afterwards::<V>(epilogue, conv.output_channels(), out);
        }
        _ if is_pointwise && conv.groups == 1 => {
            gemm_with::<V>(
                Matrix::row_major(x, conv.pixels(), conv.depth),
                weight.of_group(conv, 0),
                epilogue,
                out,
            );
        }
        Weight::Plain(plain) if conv.is_depthwise() => Windows::with(conv.slides, false, |windows| {
            depthwise::multiply::<V>(conv, windows, x, plain, epilogue, out)
        }),
        // A single column is quicker as dot products, which need it plain.
        Weight::Plain(plain) if conv.width > 1 => {
            let shape = [conv.patch_len(), conv.width];
            let group_len = Panels::len::<V>(shape);
            let mut scratch = Scratch::new(conv.groups * group_len);
            for (group, to) in scratch.floats().chunks_exact_mut(group_len).enumerate() {
                Panels::pack::<V>(group_of(conv, plain, group), to);
            }
            let all = &*scratch.floats();
            let of_group = |group: usize| Rhs::Packed(Panels::new::<V>(&all[group * group_len..], shape));
            by_bands::<V>(conv, x, &of_group, epilogue, out);
        }
        _ => by_bands::<V>(conv, x, &|group| weight.of_group(conv, group), epilogue, out),
    }
}

fn by_bands<'a, V: Simd>(
    conv: &Conv,
    x: &[f32],
    weight_of: &(dyn Fn(usize) -> Rhs<'a> + Sync),
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let (channels, width, stride) = (conv.output_channels(), conv.width, conv.patch_stride::<V>());
    let band_pixels =
        even_step(conv.pixels(), (BAND_LEN / stride.max(width)).max(LEAST_BAND_PIXELS), V::TILE_ROWS);
    // A lone band leaves the pool to its product.
    for_each_band(out, band_pixels, channels, epilogue, |pixels, epilogue, out| {
        let mut scratch = Scratch::new(pixels.len() * (stride + width));
        let (patches, results) = scratch.floats().split_at_mut(pixels.len() * stride);
        let mut product = |group: usize, epilogue: &[Epilogue], out: &mut [f32]| {
            conv.gather::<V>(x, group, pixels.clone(), patches);
            let (data, rows, cols) = (Elements::F32(patches), pixels.len(), conv.patch_len());
            let patches = Matrix { data, offset: 0, rows, cols, row_stride: stride as isize, col_stride: 1 };
            gemm_with::<V>(patches, weight_of(group), epilogue, out);
        };
        if conv.groups == 1 {
            return product(0, epilogue, out);
        }
        for group in 0..conv.groups {
            product(group, &[], results);
            for (out, results) in out.chunks_exact_mut(channels).zip(results.chunks_exact(width)) {
                out[group * width..][..width].copy_from_slice(results);
            }
        }
        apply_afterwards::<V>(epilogue, channels, out);
    });
}

/// Runs `task` on the pool for each band of pixels, with the epilogue's part for that band.
pub(super) fn for_each_band(
    out: &mut [f32],
    band_pixels: usize,
    channels: usize,
    epilogue: &[Epilogue],
    task: impl Fn(Range<usize>, &[Epilogue], &mut [f32]) + Sync,
) {
    pool::for_each_chunk(out, band_pixels * channels, |start, out| {
        let elements = start..start + out.len();
        task(start / channels..elements.end / channels, &part_of(epilogue, elements), out);
    });
}

/// The epilogue of some whole pixels' elements.
pub(super) fn part_of<'a>(epilogue: &[Epilogue<'a>], elements: Range<usize>) -> SmallVec<[Epilogue<'a>; 8]> {
    epilogue.iter().map(|step| step.part(elements.clone())).collect()
}
