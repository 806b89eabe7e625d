//! Windows that slide over channels-last images: `[batch, depth, height, width, channels]`.
//!
//! Images with fewer spatial axes have [`Slide::UNIT`] for the first ones.

use std::ops::Range;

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
        let taps = taps_before(0)..taps_before(self.input as isize);
        Reach { first_input: self.position(output, taps.start), taps }
    }

    fn adaptive_reach(&self, output: usize) -> Reach {
        let first_input = output * self.input / self.output;
        Reach { first_input, taps: 0..((output + 1) * self.input).div_ceil(self.output) - first_input }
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
struct Reach {
    taps: Range<usize>,
    first_input: usize,
}

/// One of a window's taps that is on the input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tap {
    /// Its number in the kernel.
    pub number: usize,
    /// The input pixel under it, counted through the whole batch.
    pub pixel: usize,
}

/// Every window's taps, for kernels that visit them one by one.
pub(crate) struct Windows {
    slides: [Slide; 3],
    reaches: [Vec<Reach>; 3],
}

impl Windows {
    pub fn sliding(slides: [Slide; 3]) -> Windows {
        Self::new(slides, Slide::reach)
    }

    /// Windows that share the input evenly. The slides' dilations must be 1.
    pub fn adaptive(slides: [Slide; 3]) -> Windows {
        Self::new(slides, Slide::adaptive_reach)
    }

    fn new(slides: [Slide; 3], reach: fn(&Slide, usize) -> Reach) -> Windows {
        Windows {
            slides,
            reaches: slides.map(|slide| (0..slide.output).map(|at| reach(&slide, at)).collect()),
        }
    }

    /// Visits some of a batch's output pixels in order, each with its number among them and its taps.
    #[inline(always)]
    pub fn for_each(&self, pixels: Range<usize>, mut visit: impl FnMut(usize, &[Tap])) {
        let [deep, down, across] = &self.slides;
        let (mut rows, mut taps, mut done) = (Vec::new(), Vec::new(), 0);
        for Line { image, place, columns } in lines(&self.slides, pixels) {
            let (planes, heights) = (&self.reaches[0][place[0]], &self.reaches[1][place[1]]);
            rows.clear();
            for (step, plane_tap) in planes.taps.clone().enumerate() {
                let plane = image * deep.input + planes.first_input + step * deep.dilation;
                rows.extend(heights.taps.clone().enumerate().map(|(step, tap)| Tap {
                    number: (plane_tap * down.kernel + tap) * across.kernel,
                    pixel: (plane * down.input + heights.first_input + step * down.dilation) * across.input,
                }));
            }
            // Away from the edges, a window is the one before it, moved along.
            let mut previous: Option<&Reach> = None;
            for reach in &self.reaches[2][columns] {
                if let Some(previous) = previous.filter(|previous| previous.taps == reach.taps) {
                    let moved = reach.first_input.wrapping_sub(previous.first_input);
                    taps.iter_mut().for_each(|tap: &mut Tap| tap.pixel += moved);
                } else {
                    taps.clear();
                    for row in &rows {
                        taps.extend(reach.taps.clone().enumerate().map(|(step, tap)| Tap {
                            number: row.number + tap,
                            pixel: row.pixel + reach.first_input + step * across.dilation,
                        }));
                    }
                }
                visit(done, &taps);
                (previous, done) = (Some(reach), done + 1);
            }
        }
    }
}
