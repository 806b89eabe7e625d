//! Gathering the input elements under each window into the rows of a matrix.

use std::ops::Range;

use super::Conv;
use crate::simd::{MAX_LANES, Simd, enter};
use crate::window::{Line, lines};

impl Conv {
    /// The step between gathered patches. It has room for a last vector to overrun, and is an odd number of
    /// cache lines so that the rows spread over the cache's sets.
    pub(super) fn patch_stride<V: Simd>(&self) -> usize {
        (self.patch_len() + V::LANES - 1).next_multiple_of(MAX_LANES) | MAX_LANES
    }

    /// Writes one group's patch for each of `pixels` to `out`, as `[taps.., depth]`.
    pub(super) fn gather<V: Simd>(&self, x: &[f32], group: usize, pixels: Range<usize>, mut out: &mut [f32]) {
        let ([deep, down, across], stride) = (&self.slides, self.patch_stride::<V>());
        for Line { image, place, columns } in lines(&self.slides, pixels) {
            let patches;
            (patches, out) = out.split_at_mut(columns.len() * stride);
            for tap in 0..deep.kernel * down.kernel {
                let plane = deep.position(place[0], tap / down.kernel);
                let height = down.position(place[1], tap % down.kernel);
                let row = (plane < deep.input && height < down.input).then(|| {
                    let pixel = ((image * deep.input + plane) * down.input + height) * across.input;
                    x.get(pixel * self.input_channels() + group * self.depth..).unwrap_or_default()
                });
                let start = tap * across.kernel * self.depth;
                enter!(V, self.gather_row::<V>(row, columns.clone(), start, patches));
            }
        }
    }

    /// Fills the part from `start` of a line's patches, which comes from one row of the input or is padding.
    /// `row` runs on to the end of the input.
    #[inline(always)]
    fn gather_row<V: Simd>(
        &self,
        row: Option<&[f32]>,
        columns: Range<usize>,
        start: usize,
        patches: &mut [f32],
    ) {
        let (across, depth, channels) = (self.slides[2], self.depth, self.input_channels());
        let patches = patches.chunks_exact_mut(self.patch_stride::<V>());
        let Some(row) = row else {
            for patch in patches {
                clear::<V>(across.kernel * depth, &mut patch[start..]);
            }
            return;
        };
        // Whole windows are one run of memory if their taps are neighbours with no other groups between.
        let is_one_run = across.dilation == 1 && depth == channels;
        let whole_windows = if is_one_run { (across.input + 1).saturating_sub(across.kernel) } else { 0 };
        for (column, patch) in columns.zip(patches) {
            let first = across.position(column, 0);
            if first < whole_windows {
                copy::<V>(&row[first * channels..], across.kernel * depth, &mut patch[start..]);
                continue;
            }
            for tap in 0..across.kernel {
                let (position, to) = (across.position(column, tap), &mut patch[start + tap * depth..]);
                match position < across.input {
                    true => copy::<V>(&row[position * channels..], depth, to),
                    false => clear::<V>(depth, to),
                }
            }
        }
    }
}

/// Copies `len` elements, or a whole vector if that is more and so quicker.
#[inline(always)]
fn copy<V: Simd>(from: &[f32], len: usize, to: &mut [f32]) {
    if len <= V::LANES && V::LANES <= from.len() {
        V::read(from).write(to);
    } else {
        to[..len].copy_from_slice(&from[..len]);
    }
}

/// Zeroes `len` elements, or a whole vector if that is more and so quicker.
#[inline(always)]
fn clear<V: Simd>(len: usize, to: &mut [f32]) {
    if len <= V::LANES { V::zero().write(to) } else { to[..len].fill(0.0) }
}
