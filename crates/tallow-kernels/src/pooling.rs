//! Max and sum pooling over channels-last images, with their transposes.
//!
//! A window's winner is its last NaN, or else its first largest element. The loops work on arrays of
//! channels, which the compiler turns into vectors of either precision.

use std::hint::select_unpredictable;
use std::ops::Add;

use crate::memory::CACHE_LINE;
use crate::pool;
use crate::simd::{dispatch, enter, inlined, prefetch};
use crate::window::{Slide, Tap, Windows, volume};

/// Elements read in one task.
const TASK_LEN: usize = 32 * 1024;

/// How many bytes ahead the input is prefetched. Windows jump between rows, which hardware follows badly.
const LOOKAHEAD: usize = 8 * 1024;

trait Float: Copy + Default + PartialOrd + Add<Output = Self> + Send + Sync {}

macro_rules! kernels {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The kernels for `f32` and `f64`. Generic functions would be compiled by their callers instead.
        pub trait Real: Sized {
            $($(#[$doc])* fn $name(pooling: &Pooling, $($argument: $type),*);)*
        }

        kernels!(@for f32: $($name($($argument: $type),*))*);
        kernels!(@for f64: $($name($($argument: $type),*))*);
    };
    (@for $real:ty: $($name:ident($($argument:ident: $type:ty),*))*) => {
        impl Float for $real {}

        impl Real for $real {
            $(fn $name(pooling: &Pooling, $($argument: $type),*) {
                pooling.$name($($argument),*)
            })*
        }
    };
}

kernels! {
    /// Each window's winner.
    fn max_pool(x: &[Self], out: &mut [Self]);
    /// The element of `values`, an array like `x`, at each window's winner in `x`.
    fn pick(x: &[Self], values: &[Self], out: &mut [Self]);
    /// Each winner's position in its image.
    fn argmax(x: &[Self], out: &mut [i64]);
    /// The transpose of [`pick`](Self::pick): adds each of the `gradients` to its window's winner.
    fn max_backward(x: &[Self], gradients: &[Self], out: &mut [Self]);
    /// Each window's sum.
    fn sum_pool(x: &[Self], out: &mut [Self]);
    /// The transpose of [`sum_pool`](Self::sum_pool): adds each of the `gradients` to its whole window.
    fn sum_backward(gradients: &[Self], out: &mut [Self]);
}

/// The windows over a batch of images. For a maximum, none may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// How the window moves along each axis.
    pub slides: [Slide; 3],
    /// Whether window `o` is instead all that `o * input / output..(o + 1) * input / output` touches.
    pub is_adaptive: bool,
}

/// Evaluates an expression for runs of `$lanes` channels from `$first`, the longest runs first.
macro_rules! for_channels {
    ($channels:expr, |$first:ident, $lanes:ident| $body:expr) => {{
        let mut $first = 0;
        for_channels!(@runs [32 8 1] $channels, $first, $lanes, $body);
    }};
    (@runs [$($count:literal)*] $channels:expr, $first:ident, $lanes:ident, $body:expr) => {
        $(for _ in 0..($channels - $first) / $count {
            const $lanes: usize = $count;
            $body;
            $first += $count;
        })*
    };
}

impl Pooling {
    fn max_pool<T: Float>(&self, x: &[T], out: &mut [T]) {
        self.gather(
            x,
            out,
            inlined!(|taps: &[Tap], out: &mut [T]| {
                for_channels!(self.channels, |first, N| *run(out, first) =
                    self.winners::<T, N>(x, taps, first).0)
            }),
        );
    }

    fn pick<T: Float>(&self, x: &[T], values: &[T], out: &mut [T]) {
        assert_eq!(x.len(), values.len(), "the input and the values differ in length");
        self.at_winners(x, out, |pixel, channel| values[pixel * self.channels + channel]);
    }

    fn argmax<T: Float>(&self, x: &[T], out: &mut [i64]) {
        let pixels = volume(&self.slides, |slide| slide.input);
        self.at_winners(x, out, |pixel, _| (pixel % pixels) as i64);
    }

    fn max_backward<T: Float>(&self, x: &[T], gradients: &[T], out: &mut [T]) {
        assert_eq!(x.len(), out.len(), "the input and the output differ in length");
        self.scatter(
            gradients,
            out,
            inlined!(|taps: &[Tap], gradients: &[T], start: usize, out: &mut [T]| {
                for_channels!(self.channels, |first, N| {
                    let (winners, gradients) =
                        (self.winners::<T, N>(x, taps, first).1, read::<T, N>(gradients, first));
                    for (number, tap) in (0..).zip(taps) {
                        let out = run::<T, N>(out, tap.pixel * self.channels + first - start);
                        let mut sums = *out;
                        for lane in 0..N {
                            sums[lane] = sums[lane]
                                + if winners[lane] == number { gradients[lane] } else { T::default() };
                        }
                        *out = sums;
                    }
                })
            }),
        );
    }

    fn sum_pool<T: Float>(&self, x: &[T], out: &mut [T]) {
        self.gather(
            x,
            out,
            inlined!(|taps: &[Tap], out: &mut [T]| {
                for_channels!(self.channels, |first, N| {
                    let mut sums = [T::default(); N];
                    for tap in taps {
                        add(&mut sums, read(x, tap.pixel * self.channels + first));
                    }
                    *run(out, first) = sums;
                })
            }),
        );
    }

    fn sum_backward<T: Float>(&self, gradients: &[T], out: &mut [T]) {
        self.scatter(
            gradients,
            out,
            inlined!(|taps: &[Tap], gradients: &[T], start: usize, out: &mut [T]| {
                for_channels!(self.channels, |first, N| for tap in taps {
                    add::<T, N>(run(out, tap.pixel * self.channels + first - start), read(gradients, first));
                })
            }),
        );
    }

    /// The winners of `N` channels, and their numbers among the taps.
    #[inline(always)]
    fn winners<T: Float, const N: usize>(&self, x: &[T], taps: &[Tap], first: usize) -> ([T; N], [u32; N]) {
        assert!(u32::try_from(taps.len()).is_ok(), "a window has too many elements");
        let (mut best, mut winners) = (read::<T, N>(x, taps[0].pixel * self.channels + first), [0; N]);
        for (number, tap) in (1..).zip(&taps[1..]) {
            let new = read::<T, N>(x, tap.pixel * self.channels + first);
            for lane in 0..N {
                #[allow(clippy::eq_op, reason = "only NaN differs from itself")]
                let wins = (new[lane] > best[lane]) | (new[lane] != new[lane]);
                // An `if` becomes a masked store, which is slow on AMD's processors.
                best[lane] = select_unpredictable(wins, new[lane], best[lane]);
                winners[lane] = select_unpredictable(wins, number, winners[lane]);
            }
        }
        (best, winners)
    }

    fn at_winners<T: Float, U: Send>(
        &self,
        x: &[T],
        out: &mut [U],
        value: impl Fn(usize, usize) -> U + Sync,
    ) {
        self.gather(
            x,
            out,
            inlined!(|taps: &[Tap], out: &mut [U]| {
                for_channels!(self.channels, |first, N| {
                    for (channel, winner) in (first..).zip(self.winners::<T, N>(x, taps, first).1) {
                        out[channel] = value(taps[winner as usize].pixel, channel);
                    }
                })
            }),
        );
    }

    fn with_windows(&self, inputs: usize, outputs: usize, work: impl FnOnce(&Windows)) {
        let len =
            |size: fn(&Slide) -> usize| volume(&self.slides, size).saturating_mul(self.batch * self.channels);
        assert_eq!(
            [inputs, outputs],
            [len(|slide| slide.input), len(|slide| slide.output)],
            "the sizes disagree"
        );
        Windows::with(self.slides, self.is_adaptive, work);
    }

    /// Has `pixel` make each output pixel from its taps.
    fn gather<T, U: Send>(&self, x: &[T], out: &mut [U], pixel: impl Fn(&[Tap], &mut [U]) + Sync) {
        let channels = self.channels;
        let cost = volume(&self.slides, |slide| slide.kernel.max(slide.input / slide.output.max(1)));
        let task_pixels = TASK_LEN.div_ceil(cost.saturating_mul(channels).max(1));
        self.with_windows(x.len(), out.len(), |windows| {
            dispatch!(V => pool::for_each_chunk(out, task_pixels * channels, |start, out| {
                let pixels = start / channels..(start + out.len()) / channels;
                let visit =
                    inlined!(|index: usize, taps: &[Tap]| pixel(taps, &mut out[index * channels..][..channels]));
                enter!(V, windows.for_each(pixels, visit))
            }))
        })
    }

    /// Has `pixel` add each output pixel's gradients to some zeroed images, which begin at `start`.
    /// Windows may overlap, so a task has whole images.
    fn scatter<T: Float>(
        &self,
        gradients: &[T],
        out: &mut [T],
        pixel: impl Fn(&[Tap], &[T], usize, &mut [T]) + Sync,
    ) {
        let channels = self.channels;
        let image_len = (volume(&self.slides, |slide| slide.input) * channels).max(1);
        let outputs = volume(&self.slides, |slide| slide.output);
        self.with_windows(out.len(), gradients.len(), |windows| {
            dispatch!(V => pool::for_each_chunk(out, TASK_LEN.next_multiple_of(image_len), |start, out| {
                out.fill(T::default());
                let pixels = start / image_len * outputs..(start + out.len()) / image_len * outputs;
                let gradients = &gradients[pixels.start * channels..];
                let visit =
                    inlined!(|index: usize, taps: &[Tap]| pixel(taps, &gradients[index * channels..], start, out));
                enter!(V, windows.for_each(pixels, visit))
            }))
        })
    }
}

#[inline(always)]
fn read<T: Copy, const N: usize>(values: &[T], start: usize) -> [T; N] {
    for line in 0..size_of::<[T; N]>() / CACHE_LINE {
        prefetch(values.as_ptr().wrapping_add(start).wrapping_byte_add(LOOKAHEAD + line * CACHE_LINE));
    }
    *values[start..].first_chunk().expect("the channels are in the image")
}

#[inline(always)]
fn run<T, const N: usize>(values: &mut [T], start: usize) -> &mut [T; N] {
    values[start..].first_chunk_mut().expect("the channels are in the image")
}

#[inline(always)]
fn add<T: Float, const N: usize>(sums: &mut [T; N], terms: [T; N]) {
    for lane in 0..N {
        sums[lane] = sums[lane] + terms[lane];
    }
}
