//! The innermost loop of quantized products: a few rows times a panel, summed in registers.

use std::marker::PhantomData;

use super::format::{Field, Fixed, STEPS};
use super::inputs::Group;
use crate::memory::CACHE_LINE;
use crate::quant::IQ4_LEVELS;
use crate::simd::integers::Integers;
use crate::simd::{Pair, Vector, inlined, prefetch, prefetch_near};
use crate::tile::Lookahead;

/// How many bytes ahead of their use packed weights are asked for.
const STREAM_AHEAD: usize = 5120;

/// One float for each of a panel's outputs.
pub(super) type Outputs<I> = Pair<<I as Integers>::Floats>;

/// A loop over those of the listed numbers that are below a constant. The compiler might not unroll a real one.
macro_rules! unrolled {
    ($index:ident in [$($step:literal)*] < $count:expr, $body:block) => {
$(if const { $step < $count } {
            let $index: usize = $step;
            $body
        })*
    };
}

/// Where a tile finds weights. The methods are unsafe because the group must be within the panel.
pub(super) trait Panel<I: Integers>: Copy {
    /// Four weights for each output.
    unsafe fn weights(self, group: usize, step: usize) -> [I; 2];
    /// A span's scales, or its shifts.
    unsafe fn factors(self, group: usize, span: usize, are_shifts: bool) -> Outputs<I>;
}

/// A panel as it is packed, which streams from memory.
pub(super) struct Stored<F>(pub *const u8, pub PhantomData<F>);

impl<F> Clone for Stored<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Stored<F> {}

impl<F: Fixed> Stored<F> {
    /// Each step asks for its share of a group's lines. All of them at once would take a tenth longer.
    #[inline(always)]
    fn prefetch_share<I: Integers>(self, group: usize, step: usize) {
        let bytes = const { (F::FORMAT.block_bytes() * Outputs::<I>::LANES).div_ceil(F::FORMAT.groups) };
        let (ahead, lines) = (self.0.wrapping_add(group * bytes + STREAM_AHEAD), bytes.div_ceil(CACHE_LINE));
        for line in step * lines / STEPS..(step + 1) * lines / STEPS {
            prefetch_near(ahead.wrapping_add(line * CACHE_LINE));
        }
    }

    /// The part that starts after `bytes` of each row.
    #[inline(always)]
    pub fn at<I: Integers, T>(self, bytes: usize) -> *const T {
        self.0.wrapping_add(bytes * Outputs::<I>::LANES).cast()
    }
}

impl<I: Integers, F: Fixed> Panel<I> for Stored<F> {
    #[inline(always)]
    unsafe fn weights(self, group: usize, step: usize) -> [I; 2] {
        self.prefetch_share::<I>(group, step);
        let format = F::FORMAT;
        let half = inlined!(|half: usize| {
            let field = inlined!(|Field { word, mask, shift }| {
                let words = self.at::<I, u32>(format.group_at(group) + format.multipliers_bytes() + 4 * word);
                // SAFETY: the caller vouches for the group.
                unsafe { I::load(words.add(half * I::Floats::LANES)) }.shift(-shift).and(I::splat(mask))
            });
            let codes = match format.fields(step) {
                (low, Some(high)) => field(low).or(field(high)),
                (low, None) => field(low),
            };
            if format.has_levels { codes.look_up(const { levels(I::HAS_SIGNED_WEIGHTS) }) } else { codes }
        });
        [half(0), half(1)]
    }

    #[inline(always)]
    unsafe fn factors(self, group: usize, span: usize, are_shifts: bool) -> Outputs<I> {
        let (format, which) = (F::FORMAT, usize::from(are_shifts));
        // SAFETY: the caller vouches for the group.
        let header = unsafe { Outputs::<I>::load_f16(self.at::<I, _>(format.header_at(group) + 2 * which)) };
        if format.multiplier_bytes == 0 {
            return header;
        }
        let at = format.group_at(group) + span * format.multiplier_bytes + which % format.multiplier_bytes;
        let half = inlined!(|half: usize| {
            // SAFETY: as above.
            let bytes = unsafe { I::load_bytes(self.at::<I, i8>(at).add(half * I::Floats::LANES)) };
            let shares_a_byte = format.has_shift && format.multiplier_bytes == 1;
            if shares_a_byte { bytes.shift(-4 * which as i32).and(I::splat(15)) } else { bytes }.to_floats()
        });
        header * Pair(half(0), half(1))
    }
}

const fn levels(are_signed: bool) -> [u8; 16] {
    let (mut levels, mut index) = ([0; 16], 0);
    while index < 16 {
        levels[index] = IQ4_LEVELS[index] as u8 ^ if are_signed { 0 } else { 0x80 };
        index += 1;
    }
    levels
}

/// A part of a panel with a byte for each weight and a float for each factor, which many tiles then read.
#[derive(Clone, Copy)]
pub(super) struct Unpacked {
    start: *mut u32,
    /// Words of each row in a group.
    group_words: usize,
}

impl Unpacked {
    pub const fn group_words<F: Fixed>() -> usize {
        STEPS + F::FORMAT.spans * if F::FORMAT.has_shift { 2 } else { 1 }
    }

    /// # Safety
    /// `start` must be valid for writing the groups that are [filled](Unpacked::fill).
    pub unsafe fn new<F: Fixed>(start: *mut f32) -> Unpacked {
        Unpacked { start: start.cast(), group_words: Self::group_words::<F>() }
    }

    #[inline(always)]
    fn at<I: Integers>(self, group: usize, word: usize) -> *mut u32 {
        self.start.wrapping_add((group * self.group_words + word) * Outputs::<I>::LANES)
    }

    #[inline(always)]
    fn factors_at<I: Integers>(self, group: usize, span: usize, are_shifts: bool) -> *mut f32 {
        let word = if are_shifts { self.group_words - 1 - span } else { STEPS + span };
        self.at::<I>(group, word).cast()
    }

    /// # Safety
    /// `from` must have this many groups.
    #[inline(always)]
    pub unsafe fn fill<I: Integers, F: Fixed>(self, from: Stored<F>, groups: usize) {
        for group in 0..groups {
            // SAFETY: the caller and `new` vouch for the group on both sides.
            unsafe {
                unrolled!(step in [0 1 2 3 4 5 6 7] < STEPS, {
                    let [first, second]: [I; 2] = from.weights(group, step);
                    first.store(self.at::<I>(group, step));
                    second.store(self.at::<I>(group, step).add(I::Floats::LANES));
                });
                unrolled!(span in [0 1] < F::FORMAT.spans, {
                    Panel::<I>::factors(from, group, span, false)
                        .store(self.factors_at::<I>(group, span, false));
                    if F::FORMAT.has_shift {
                        Panel::<I>::factors(from, group, span, true)
                            .store(self.factors_at::<I>(group, span, true));
                    }
                });
            }
        }
    }
}

impl<I: Integers> Panel<I> for Unpacked {
    #[inline(always)]
    unsafe fn weights(self, group: usize, step: usize) -> [I; 2] {
        let words = self.at::<I>(group, step);
        // SAFETY: the caller vouches for the group.
        unsafe { [I::load(words), I::load(words.add(I::Floats::LANES))] }
    }

    #[inline(always)]
    unsafe fn factors(self, group: usize, span: usize, are_shifts: bool) -> Outputs<I> {
        // SAFETY: the caller vouches for the group.
        unsafe { Vector::load(self.factors_at::<I>(group, span, are_shifts)) }
    }
}

/// Adds to `sums` the product of `ROWS` rows and the panel's first `groups` groups, in order.
///
/// # Safety
/// The panel, and the tile at `inputs`, must have that many groups.
#[inline(always)]
pub(super) unsafe fn multiply<I: Integers, F: Fixed, const ROWS: usize>(
    inputs: *const Group,
    panel: impl Panel<I>,
    groups: usize,
    mut ahead: Option<Lookahead>,
    sums: &mut [Outputs<I>; ROWS],
) {
    let format = F::FORMAT;
    for group in 0..groups {
        if let Some(ahead) = &mut ahead {
            (0..ahead.step.div_ceil(CACHE_LINE))
                .for_each(|line| prefetch(ahead.start.wrapping_add(line * CACHE_LINE)));
            ahead.start = ahead.start.wrapping_add(ahead.step);
        }
        // SAFETY: the caller vouches for this group of the tile and of the panel.
        unsafe {
            let inputs: &[Group; ROWS] = &*inputs.add(group * ROWS).cast();
            unrolled!(span in [0 1] < F::FORMAT.spans, {
                let dots = integer_dots::<I, F, ROWS>(inputs, panel, group, span);
                let scales = panel.factors(group, span, false);
                for row in 0..ROWS {
                    let dot = Pair(dots[row][0].to_floats(), dots[row][1].to_floats());
                    sums[row] = (dot * scales).mul_add(Vector::splat(inputs[row].scale), sums[row]);
                    if format.has_shift {
                        let input_sum = Vector::splat_bits(inputs[row].corrections[span]);
                        sums[row] = panel.factors(group, span, true).mul_add(input_sum, sums[row]);
                    }
                }
            });
        }
    }
}

/// # Safety
/// The panel must have this group.
#[inline(always)]
unsafe fn integer_dots<I: Integers, F: Fixed, const ROWS: usize>(
    inputs: &[Group; ROWS],
    panel: impl Panel<I>,
    group: usize,
    span: usize,
) -> [[I; 2]; ROWS] {
    let (bits, steps) = (F::FORMAT.weight_bits(), STEPS / F::FORMAT.spans);
    let (run, has_offset) = (I::dots_in_a_sum(bits).min(steps), F::FORMAT.offset(I::HAS_SIGNED_WEIGHTS) != 0);
    let (mut totals, mut sums) = ([[I::splat(0); 2]; ROWS], [[I::splat(0); 2]; ROWS]);
    unrolled!(step in [0 1 2 3 4 5 6 7] < STEPS / F::FORMAT.spans, {
        let word = span * steps + step;
        // SAFETY: the caller vouches for the group.
        let weights = unsafe { panel.weights(group, word) };
        for row in 0..ROWS {
            if step == 0 && has_offset {
                totals[row] = [I::splat(inputs[row].corrections[span]); 2];
            }
            let codes = &inputs[row].codes.as_chunks().0[word / 4];
            for half in 0..2 {
                let (total, sum) = (&mut totals[row][half], &mut sums[row][half]);
                let so_far = if step.is_multiple_of(run) { total.start(bits) } else { *sum };
                *sum = so_far.dot(weights[half], codes, word % 4, bits);
                if (step + 1).is_multiple_of(run) {
                    *total = total.finish(*sum, bits);
                }
            }
        }
    });
    totals
}
