//! Windows that slide over channels-last images: `[batch, depth, height, width, channels]`.
//!
//! Images with fewer spatial axes have [`Slide::UNIT`] for the first ones.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::memory::Scratch;

/// How a window moves along one axis: at output `o`, its tap `k` is on input
/// `o * stride + k * dilation - padding`. Taps outside the input count for nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slide {
    /// The input's size.
    pub input: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The number of windows.
    pub output: usize,
    /// The step from one window to the next.
    pub stride: usize,
    /// The step from one tap to the next.
    pub dilation: usize,
    /// How far before the input the first window starts.
    pub padding: isize,
}

impl Slide {
    /// An axis that isn't there.
    pub const UNIT: Slide = Slide { input: 1, kernel: 1, output: 1, stride: 1, dilation: 1, padding: 0 };

    /// Where a tap is, which is at least `input` if it is outside on either side.
    #[inline(always)]
    pub(crate) fn position(&self, output: usize, tap: usize) -> usize {
        (output * self.stride + tap * self.dilation).wrapping_add_signed(-self.padding)
    }

    fn reach(&self, output: usize) -> Reach {
        let start = self.position(output, 0) as isize;
        let taps_before =
            |end: isize| ((end - start).max(0) as usize).div_ceil(self.dilation).min(self.kernel);
        let (first_tap, end) = (taps_before(0), taps_before(self.input as isize));
        Reach { first_input: self.position(output, first_tap), first_tap, taps: end - first_tap }
    }

    fn adaptive_reach(&self, output: usize) -> Reach {
        let first_input = output * self.input / self.output;
        let taps = ((output + 1) * self.input).div_ceil(self.output) - first_input;
        Reach { first_input, first_tap: 0, taps }
    }
}

/// The product of one of the slides' sizes.
pub(crate) fn volume(slides: &[Slide; 3], size: impl Fn(&Slide) -> usize) -> usize {
    slides.iter().map(size).fold(1, usize::saturating_mul)
}

/// Output pixels that lie side by side.
pub(crate) struct Line {
    pub image: usize,
    /// The position on the first two axes.
    pub place: [usize; 2],
    pub columns: Range<usize>,
}

/// Cuts a range of a batch's output pixels into lines.
#[inline(always)]
pub(crate) fn lines(slides: &[Slide; 3], mut pixels: Range<usize>) -> impl Iterator<Item = Line> {
    let [planes, height, width] = slides.map(|slide| slide.output);
    std::iter::from_fn(move || {
        if pixels.is_empty() {
            return None;
        }
        let (row, column) = (pixels.start / width, pixels.start % width);
        let columns = column..width.min(column + pixels.len());
        pixels.start += columns.len();
        Some(Line { image: row / height / planes, place: [row / height % planes, row % height], columns })
    })
}

/// The taps of one window that are on the input, along one axis.
#[derive(Clone, Copy)]
#[repr(C)]
struct Reach {
    first_input: usize,
    first_tap: usize,
    taps: usize,
}

/// One of a window's taps that is on the input.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Tap {
    /// Its number in the kernel.
    pub number: usize,
    /// The input pixel under it, counted through the whole batch.
    pub pixel: usize,
}

// SAFETY: it is `repr(C)` and all `usize`, so it has no padding and any bits are a value.
unsafe impl Zeroable for Reach {}
// SAFETY: as above.
unsafe impl Pod for Reach {}
// SAFETY: as above.
unsafe impl Zeroable for Tap {}
// SAFETY: as above.
unsafe impl Pod for Tap {}

/// Every window's taps, for kernels that visit them one by one.
pub(crate) struct Windows<'a> {
    slides: [Slide; 3],
    reaches: [&'a [Reach]; 3],
    /// The most taps that a window has on each axis.
    widest: [usize; 3],
}

impl Windows<'_> {
    /// Adaptive windows share the input evenly, and their slides' dilations must be 1.
    pub fn with(slides: [Slide; 3], is_adaptive: bool, work: impl FnOnce(&Windows)) {
        let mut scratch = Scratch::of::<Reach>(slides.iter().map(|slide| slide.output).sum());
        work(&Windows::new(slides, is_adaptive, scratch.items()));
    }

    fn new(slides: [Slide; 3], is_adaptive: bool, mut space: &mut [Reach]) -> Windows<'_> {
        let reach = if is_adaptive { Slide::adaptive_reach } else { Slide::reach };
        let reaches = slides.map(|slide| {
            let table = space.split_off_mut(..slide.output).expect("there is room for every axis");
            table.iter_mut().enumerate().for_each(|(at, entry)| *entry = reach(&slide, at));
            &*table
        });
        let widest = reaches.map(|table| table.iter().map(|reach| reach.taps).max().unwrap_or(0));
        Windows { slides, reaches, widest }
    }

    /// Visits some of a batch's output pixels in order, each with its number among them and its taps.
    #[inline(always)]
    pub fn for_each(&self, pixels: Range<usize>, mut visit: impl FnMut(usize, &[Tap])) {
        let (across, most_rows) = (&self.slides[2], self.widest[0] * self.widest[1]);
        let (mut scratch, mut done) = (Scratch::of::<Tap>(most_rows * (1 + self.widest[2])), 0);
        let (rows, space) = scratch.items::<Tap>().split_at_mut(most_rows);
        for line in lines(&self.slides, pixels) {
            let rows = self.row_starts(&line, rows);
            // Away from the edges, a window is the one before it, moved along.
            let mut previous: Option<&Reach> = None;
            for reach in &self.reaches[2][line.columns] {
                let taps = &mut space[..rows.len() * reach.taps];
                match previous.filter(|last| (last.first_tap, last.taps) == (reach.first_tap, reach.taps)) {
                    Some(previous) => {
                        let moved = reach.first_input.wrapping_sub(previous.first_input);
                        taps.iter_mut().for_each(|tap| tap.pixel += moved);
                    }
                    None => reach.spread(across.dilation, rows, taps),
                }
                visit(done, taps);
                (previous, done) = (Some(reach), done + 1);
            }
        }
    }

    /// Where each row of the kernel, and the row of the input under it, start for a line's windows.
    fn row_starts<'s>(&self, line: &Line, space: &'s mut [Tap]) -> &'s [Tap] {
        let [deep, down, across] = &self.slides;
        let (planes, heights) = (self.reaches[0][line.place[0]], self.reaches[1][line.place[1]]);
        let rows = &mut space[..planes.taps * heights.taps];
        for (step, rows) in rows.chunks_mut(heights.taps.max(1)).enumerate() {
            let plane = line.image * deep.input + planes.first_input + step * deep.dilation;
            let start = Tap { number: (planes.first_tap + step) * down.kernel, pixel: plane * down.input };
            heights.spread(down.dilation, &[start], rows);
        }
        for row in &mut *rows {
            *row = Tap { number: row.number * across.kernel, pixel: row.pixel * across.input };
        }
        rows
    }
}

impl Reach {
    /// Fills `taps` with those that follow each of `starts` along this axis.
    fn spread(&self, dilation: usize, starts: &[Tap], taps: &mut [Tap]) {
        for (start, taps) in starts.iter().zip(taps.chunks_mut(self.taps.max(1))) {
            for (step, tap) in taps.iter_mut().enumerate() {
                let pixel = start.pixel + self.first_input + step * dilation;
                *tap = Tap { number: start.number + self.first_tap + step, pixel };
            }
        }
    }
}
