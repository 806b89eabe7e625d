//! Weights that are laid out once, and consecutive convolutions that run tile by tile.

use std::ops::Range;

use super::forward::{self, Weight};
use super::{Conv, winograd};
use crate::block::step;
use crate::gemm::{Epilogue, Matrix, Packed, check_epilogue};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::{Simd, dispatch};
use crate::window::{Slide, volume};

/// Elements in a tile's largest intermediate image, which should stay in the second-level cache.
const TILE_LEN: usize = 80 * 1024;

/// A convolution's weight, in the form that is fastest to use again and again.
pub struct Filter {
    form: Form,
    len: usize,
}

enum Form {
    /// `[taps.., channels]`.
    Depthwise(Vec<f32>),
    Groups(Vec<Packed>),
    Winograd(winograd::Weight),
}

impl Filter {
    /// It serves any convolution that differs from `conv` only in its images' number and sizes.
    pub fn new(conv: &Conv, weight: &[f32]) -> Filter {
        let (channels, patch_len) = (conv.output_channels(), conv.patch_len());
        assert!(!weight.is_empty() && weight.len() == channels * patch_len, "the weight's size is wrong");
        let form = if conv.is_depthwise() {
            Form::Depthwise(
                (0..weight.len()).map(|at| weight[at % channels * patch_len + at / channels]).collect(),
            )
        } else if let Some(at_points) = winograd::Weight::new(conv, weight) {
            Form::Winograd(at_points)
        } else {
            Form::Groups(forward::packed_groups(
                conv,
                Matrix::row_major(weight, channels, patch_len).transposed(),
            ))
        };
        Filter { form, len: weight.len() }
    }
}

/// A convolution, with its weight and what follows it.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// The sizes.
    pub conv: Conv,
    /// The weight.
    pub filter: &'a Filter,
    /// Applied to the output as a matrix with a row for each pixel.
    pub epilogue: &'a [Epilogue<'a>],
}

/// Overwrites `out` with what the layers make of `x`, each from the output of the one before.
///
/// Several layers take a few rows at a time through all of them, so the images in between are never stored
/// whole. Rows that two tiles need are computed twice.
pub fn forward_layers(layers: &[Layer], x: &[f32], out: &mut [f32]) {
    let mut input_len = x.len();
    for Layer { conv, filter, epilogue } in layers {
        let output_len = conv.pixels().saturating_mul(conv.output_channels());
        conv.check(input_len, filter.len, output_len);
        check_epilogue(epilogue, conv.output_channels(), output_len);
        input_len = output_len;
    }
    assert_eq!(input_len, out.len(), "the output's size is wrong");
    match layers {
        _ if out.is_empty() => {}
        [layer] => dispatch!(V => layer.run::<V>(x, out)),
        _ => dispatch!(V => in_tiles::<V>(layers, x, out)),
    }
}

impl Layer<'_> {
    fn run<V: Simd>(&self, x: &[f32], out: &mut [f32]) {
        let Layer { conv, filter, epilogue } = self;
        let weight = match &filter.form {
            Form::Depthwise(taps) => Weight::Plain(Matrix::row_major(taps, conv.taps(), conv.groups)),
            Form::Groups(groups) => Weight::Packed(groups),
            Form::Winograd(at_points) => return at_points.multiply::<V>(conv, x, epilogue, out),
        };
        forward::multiply::<V>(conv, x, weight, epilogue, out);
    }

    /// The elements in one step along `axis` of the input and of the output. No axis before it has a size.
    fn row_lens(&self, axis: usize) -> [usize; 2] {
        let mut slides = self.conv.slides;
        slides[axis] = Slide::UNIT;
        let (inputs, outputs) = (volume(&slides, |slide| slide.input), volume(&slides, |slide| slide.output));
        [inputs * self.conv.input_channels(), outputs * self.conv.output_channels()]
    }
}

fn in_tiles<V: Simd>(layers: &[Layer], x: &[f32], out: &mut [f32]) {
    let is_absent = |axis: usize| layers.iter().all(|layer| layer.conv.slides[axis] == Slide::UNIT);
    let (axis, last) = ((0..2).take_while(|&axis| is_absent(axis)).count(), &layers[layers.len() - 1]);
    let (mut rows_for_one, mut largest) = (1, 1);
    for layer in layers[1..].iter().rev() {
        rows_for_one *= layer.conv.slides[axis].stride;
        largest = largest.max(rows_for_one * layer.row_lens(axis)[0]);
    }
    let (height, row_len) = (last.conv.slides[axis].output, last.row_lens(axis)[1]);
    // Small images are cut finer than the cache asks, so that every thread has tiles.
    let shared_out = (last.conv.batch * height).div_ceil(2 * pool::threads()).max(16);
    let tile_rows = (TILE_LEN / largest).clamp(2, shared_out);
    let (tiles, out) = (height.div_ceil(tile_rows), Shared::new(out.as_mut_ptr()));
    pool::for_each(last.conv.batch * tiles, &|task| {
        let (image, rows) = (task / tiles, step(task % tiles, tile_rows, height));
        let start = out.at((image * height + rows.start) * row_len);
        // SAFETY: these rows of this image are within the output, and no other task has them.
        let out = unsafe { std::slice::from_raw_parts_mut(start, rows.len() * row_len) };
        compute_rows::<V>(layers, x, axis, image, rows, out);
    });
}

/// Sets `out` to some rows of one image of the last layer's output.
fn compute_rows<V: Simd>(
    layers: &[Layer],
    x: &[f32],
    axis: usize,
    image: usize,
    rows: Range<usize>,
    out: &mut [f32],
) {
    let Some((layer, earlier)) = layers.split_last().filter(|_| !out.is_empty()) else { return };
    let (slide, [input_row, output_row]) = (layer.conv.slides[axis], layer.row_lens(axis));
    let (first, last) =
        (slide.position(rows.start, 0) as isize, slide.position(rows.end - 1, slide.kernel - 1) as isize);
    let [start, end] = [first, last + 1].map(|row| row.clamp(0, slide.input as isize) as usize);
    let mut scratch = Scratch::new(if earlier.is_empty() { 0 } else { (end - start) * input_row });
    let input = if earlier.is_empty() {
        &x[(image * slide.input + start) * input_row..][..(end - start) * input_row]
    } else {
        compute_rows::<V>(earlier, x, axis, image, start..end, scratch.floats());
        scratch.floats()
    };
    let mut conv = Conv { batch: 1, ..layer.conv };
    conv.slides[axis] =
        Slide { input: end - start, output: rows.len(), padding: start as isize - first, ..slide };
    let offset = (image * slide.output + rows.start) * output_row;
    let epilogue = forward::part_of(layer.epilogue, offset..offset + out.len());
    Layer { conv, epilogue: &epilogue, ..*layer }.run::<V>(input, out);
}
