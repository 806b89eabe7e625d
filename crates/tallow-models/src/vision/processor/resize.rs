//! Antialiased resizing in Pillow's arithmetic, of only the part that a crop keeps.
//!
//! Each axis is a pass of its own, with weights in fixed point and a result rounded to bytes.

use std::ops::Range;

use tallow_io::Image;

/// The bits after the point, which leave an `i32` room for a byte, a sign and overshoot.
const PRECISION: u32 = 22;
/// An image this many times higher than wide loses its rows first: widening each of them would cost far more.
const THIN: usize = 100;

type Pixel = [u8; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Filter {
    Bilinear,
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            // Keys' cubic, with a = -1/2.
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        }
    }
}

/// One axis of the result: the length that it is resized to, and the part of that to keep.
pub(super) struct Window {
    pub length: usize,
    pub kept: Range<usize>,
}

/// The input pixels along an axis that one output pixel mixes.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Window {
    fn taps(&self, input: usize, filter: Filter) -> Vec<Taps> {
        let step = input as f64 / self.length as f64;
        let stretch = step.max(1.0);
        let reach = filter.radius() * stretch;
        let of_output = |index: usize| {
            let centre = (index as f64 + 0.5) * step;
            let span = (centre - reach + 0.5) as usize..input.min((centre + reach + 0.5) as usize);
            let raw = span.clone().map(|place| filter.at((place as f64 - centre + 0.5) / stretch));
            let total: f64 = raw.clone().sum();
            let weights = raw.map(|weight| (weight / total * f64::from(1 << PRECISION)).round() as i32);
            Taps { first: span.start, weights: weights.collect() }
        };
        self.kept.clone().map(of_output).collect()
    }
}

/// The kept pixels of the resized image, in rows.
pub(super) fn resize(image: &Image, [rows, columns]: [Window; 2], filter: Filter) -> Vec<Pixel> {
    let (pixels, width) = (image.rgb().as_chunks().0, image.width());
    let (mut vertical, horizontal) = (rows.taps(image.height(), filter), columns.taps(width, filter));
    if image.height() > THIN * width && rows.length < image.height() {
        return mix_columns(&mix_rows(pixels, width, &vertical), width, &horizontal);
    }
    let top = vertical.first().map_or(0, |taps| taps.first);
    let bottom = vertical.last().map_or(0, |taps| taps.first + taps.weights.len());
    vertical.iter_mut().for_each(|taps| taps.first -= top);
    mix_rows(
        &mix_columns(&pixels[top * width..bottom * width], width, &horizontal),
        horizontal.len(),
        &vertical,
    )
}

fn mix_columns(pixels: &[Pixel], width: usize, outputs: &[Taps]) -> Vec<Pixel> {
    let mut mixed = Vec::with_capacity(pixels.len() / width * outputs.len());
    for row in pixels.chunks(width) {
        for Taps { first, weights } in outputs {
            let mut sums = [0; 3];
            row[*first..].iter().zip(weights).for_each(|(pixel, &weight)| add(&mut sums, pixel, weight));
            mixed.push(sums.map(to_byte));
        }
    }
    mixed
}

fn mix_rows(pixels: &[Pixel], width: usize, outputs: &[Taps]) -> Vec<Pixel> {
    let mut mixed = Vec::with_capacity(width * outputs.len());
    for Taps { first, weights } in outputs {
        let mut sums = vec![[0; 3]; width];
        for (row, &weight) in pixels[first * width..].chunks(width).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sums, pixel)| add(sums, pixel, weight));
        }
        mixed.extend(sums.into_iter().map(|sums| sums.map(to_byte)));
    }
    mixed
}

#[inline(always)]
fn add(sums: &mut [i32; 3], pixel: &Pixel, weight: i32) {
    sums[0] += i32::from(pixel[0]) * weight;
    sums[1] += i32::from(pixel[1]) * weight;
    sums[2] += i32::from(pixel[2]) * weight;
}

fn to_byte(sum: i32) -> u8 {
    ((sum + (1 << (PRECISION - 1))) >> PRECISION).clamp(0, 255) as u8
}
