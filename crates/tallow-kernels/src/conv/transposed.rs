//! The transposed convolution, as plain ones.
//!
//! Input positions that are equal modulo the stride, a phase, meet the same few taps. So each phase is a
//! convolution of the output with those taps reversed, and no zero is ever multiplied.

use super::{Conv, forward};
use crate::gemm::{Epilogue, Matrix, apply_afterwards};
use crate::pool;
use crate::simd::Simd;
use crate::window::{Slide, lines, volume};

/// Elements that one task interleaves.
const TASK_LEN: usize = 16 * 1024;

/// One phase of one axis.
struct Phase {
    first: usize,
    /// The kernel's taps that reach it, last first.
    taps: Vec<usize>,
    slide: Slide,
}

fn phases(slide: &Slide) -> Vec<Phase> {
    let stride = slide.stride as isize;
    let phase = |first: usize| {
        let distance = |tap: usize| first as isize + slide.padding - (tap * slide.dilation) as isize;
        let taps: Vec<_> = (0..slide.kernel).rev().filter(|&tap| distance(tap) % stride == 0).collect();
        let source = |index: usize| taps.get(index).map(|&tap| distance(tap) / stride);
        let slide = Slide {
            input: slide.output,
            kernel: taps.len(),
            output: (slide.input - first).div_ceil(slide.stride),
            stride: 1,
            dilation: source(1).zip(source(0)).map_or(1, |(second, first)| second.abs_diff(first)),
            padding: -source(0).unwrap_or(0),
        };
        Phase { first, taps, slide }
    };
    (0..slide.stride.min(slide.input)).map(phase).collect()
}

pub(super) fn multiply<V: Simd>(
    conv: &Conv,
    y: &[f32],
    weight: &[f32],
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let compute = |phase: [&Phase; 3], epilogue: &[Epilogue], out: &mut [f32]| {
        let plain =
            Conv { depth: conv.width, width: conv.depth, slides: phase.map(|axis| axis.slide), ..*conv };
        let weight = weight_of(conv, weight, phase);
        forward::multiply::<V>(
            &plain,
            y,
            forward::Weight::Plain(Matrix::row_major(&weight, plain.patch_len(), conv.input_channels())),
            epilogue,
            out,
        );
    };
    let [deep, down, across] = conv.slides.each_ref().map(phases);
    if let ([deep], [down], [across]) = (&deep[..], &down[..], &across[..]) {
        return compute([deep, down, across], epilogue, out);
    }
    // Only a residual depends on where a pixel is.
    let (early, late) =
        epilogue.split_at(epilogue.iter().take_while(|step| !matches!(step, Epilogue::Residual(_))).count());
    let mut results = Vec::new();
    for deep in &deep {
        for down in &down {
            for across in &across {
                let phase = [deep, down, across];
                let pixels = conv.batch * volume(&phase.map(|axis| axis.slide), |slide| slide.output);
                results.resize(pixels * conv.input_channels(), 0.0);
                compute(phase, early, &mut results);
                interleave(conv, phase, &results, out);
            }
        }
    }
    apply_afterwards::<V>(late, conv.input_channels(), out);
}

/// A phase's weight, as `[its taps.., width, groups * depth]`.
fn weight_of(conv: &Conv, weight: &[f32], [deep, down, across]: [&Phase; 3]) -> Vec<f32> {
    let mut rows = Vec::new();
    for (plane, height) in
        deep.taps.iter().flat_map(|plane| down.taps.iter().map(move |height| (plane, height)))
    {
        for column in &across.taps {
            let tap = (plane * conv.slides[1].kernel + height) * conv.slides[2].kernel + column;
            for channel in
                (0..conv.width).flat_map(|first| (first..conv.output_channels()).step_by(conv.width))
            {
                rows.extend_from_slice(
                    &weight[channel * conv.patch_len() + tap * conv.depth..][..conv.depth],
                );
            }
        }
    }
    rows
}

/// Puts a phase's pixels in their places in the whole.
fn interleave(conv: &Conv, phase: [&Phase; 3], results: &[f32], out: &mut [f32]) {
    let (slides, channels, [deep, down, across]) =
        (phase.map(|axis| axis.slide), conv.input_channels(), conv.slides);
    let (pixels, image_len) = (volume(&slides, |slide| slide.output), out.len() / conv.batch);
    pool::for_each_chunk(out, TASK_LEN.next_multiple_of(image_len), |start, out| {
        let (first, images) = (start / image_len, out.len() / image_len);
        let mut results = results[first * pixels * channels..].chunks_exact(channels);
        for line in lines(&slides, 0..images * pixels) {
            let plane = line.image * deep.input + phase[0].first + line.place[0] * deep.stride;
            let row = plane * down.input + phase[1].first + line.place[1] * down.stride;
            for (column, result) in line.columns.zip(&mut results) {
                let pixel = row * across.input + phase[2].first + column * across.stride;
                out[pixel * channels..][..channels].copy_from_slice(result);
            }
        }
    });
}
