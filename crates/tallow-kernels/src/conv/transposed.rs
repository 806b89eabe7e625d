//! The transposed convolution, as plain ones.
//!
//! Input positions that are equal modulo the stride, a phase, meet the same few taps. So each phase is a
//! convolution of the output with those taps reversed, and no zero is ever multiplied.

use super::{Conv, forward};
use crate::gemm::{Epilogue, Matrix, apply_afterwards};
use crate::memory::Scratch;
use crate::pool;
use crate::simd::Simd;
use crate::window::{Slide, lines, volume};

/// Elements that one task interleaves.
const TASK_LEN: usize = 16 * 1024;

/// One phase of one axis.
#[derive(Clone, Copy)]
struct Phase {
    first: usize,
    /// The last of the kernel's taps that reach it, and the step back to each of the others.
    last_tap: usize,
    tap_step: usize,
    slide: Slide,
}

impl Phase {
    fn new(slide: &Slide, first: usize) -> Phase {
        let stride = slide.stride as isize;
        let distance = |tap: usize| first as isize + slide.padding - (tap * slide.dilation) as isize;
        let taps = (0..slide.kernel).rev().filter(|&tap| distance(tap) % stride == 0);
        let (last, earlier) = (taps.clone().next(), taps.clone().nth(1));
        let tap_step = last.zip(earlier).map_or(0, |(last, earlier)| last - earlier);
        let slide = Slide {
            input: slide.output,
            kernel: taps.count(),
            output: (slide.input - first).div_ceil(slide.stride),
            stride: 1,
            dilation: (tap_step * slide.dilation / slide.stride).max(1),
            padding: last.map_or(0, |last| -distance(last) / stride),
        };
        Phase { first, last_tap: last.unwrap_or(0), tap_step, slide }
    }

    fn taps(self) -> impl Iterator<Item = usize> {
        (0..self.slide.kernel).map(move |index| self.last_tap - index * self.tap_step)
    }
}

pub(super) fn multiply<V: Simd>(
    conv: &Conv,
    y: &[f32],
    weight: &[f32],
    epilogue: &[Epilogue],
    out: &mut [f32],
) {
    let counts = conv.slides.map(|slide| slide.stride.min(slide.input));
    let phase = |index: usize| {
        let firsts = [index / counts[2] / counts[1], index / counts[2] % counts[1], index % counts[2]];
        [0, 1, 2].map(|axis| Phase::new(&conv.slides[axis], firsts[axis]))
    };
    let compute = |phase: [Phase; 3], epilogue: &[Epilogue], out: &mut [f32]| {
        let plain =
            Conv { depth: conv.width, width: conv.depth, slides: phase.map(|axis| axis.slide), ..*conv };
        let mut rows = Scratch::new(plain.patch_len() * conv.input_channels());
        gather_weight(conv, weight, phase, rows.floats());
        let weight = Matrix::row_major(rows.floats(), plain.patch_len(), conv.input_channels());
        forward::multiply::<V>(&plain, y, forward::Weight::Plain(weight), epilogue, out);
    };
    if counts == [1; 3] {
        return compute(phase(0), epilogue, out);
    }
    // Only a residual depends on where a pixel is.
    let (early, late) =
        epilogue.split_at(epilogue.iter().take_while(|step| !matches!(step, Epilogue::Residual(_))).count());
    for phase in (0..counts.iter().product()).map(phase) {
        let pixels = conv.batch * volume(&phase.map(|axis| axis.slide), |slide| slide.output);
        let mut results = Scratch::new(pixels * conv.input_channels());
        compute(phase, early, results.floats());
        interleave(conv, phase, results.floats(), out);
    }
    apply_afterwards::<V>(late, conv.input_channels(), out);
}

/// Writes a phase's weight, as `[its taps.., width, groups * depth]`.
fn gather_weight(conv: &Conv, weight: &[f32], [deep, down, across]: [Phase; 3], to: &mut [f32]) {
    let mut runs = to.chunks_exact_mut(conv.depth);
    for (plane, height) in deep.taps().flat_map(|plane| down.taps().map(move |height| (plane, height))) {
        for column in across.taps() {
            let tap = (plane * conv.slides[1].kernel + height) * conv.slides[2].kernel + column;
            let channels =
                (0..conv.width).flat_map(|first| (first..conv.output_channels()).step_by(conv.width));
            for (channel, run) in channels.zip(&mut runs) {
                run.copy_from_slice(&weight[channel * conv.patch_len() + tap * conv.depth..][..conv.depth]);
            }
        }
    }
}

/// Puts a phase's pixels in their places in the whole.
fn interleave(conv: &Conv, phase: [Phase; 3], results: &[f32], out: &mut [f32]) {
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
