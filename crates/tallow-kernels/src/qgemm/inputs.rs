//! The left side of a product, rounded to 8 bits.

use super::format::{Format, GROUP, STEPS};
use crate::block::step;
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::simd::enter;
use crate::simd::integers::Integers;

/// About how many inputs one task rounds.
const TASK_INPUTS: usize = 32 << 10;

/// One row's inputs to one group of weights.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Group {
    /// Signed bytes, four to a word.
    pub codes: [u32; STEPS],
    pub scale: f32,
    /// For each span, what its sum of codes adds to the product: the bits of a float to multiply by the
    /// weights' shift, or else an integer that takes out their offset.
    pub corrections: [u32; 2],
}

/// Rows in tiles. A tile has all its rows' first groups, then all their second ones, and so on.
pub(super) struct Inputs {
    start: Shared<Group>,
    _memory: Scratch,
    /// Unless there is just one, a row of zeros makes their number even.
    pub rows: usize,
    pub groups: usize,
}

impl Inputs {
    pub fn new<I: Integers>(values: &[f32], cols: usize, format: Format) -> Inputs {
        let (given, groups) = (values.len() / cols, cols / GROUP);
        let rows = if given == 1 { 1 } else { given.next_multiple_of(2) };
        let mut memory = Scratch::new(rows * groups * size_of::<Group>() / size_of::<f32>());
        let start = Shared::new(memory.floats().as_mut_ptr().cast::<Group>());
        let (tiles, run) = (rows.div_ceil(I::TILE_ROWS), TASK_INPUTS.div_ceil(I::TILE_ROWS * cols));
        let offset = format.offset(I::HAS_SIGNED_WEIGHTS).into();
        let round_tile = |tile: usize| {
            let tile = step(tile, I::TILE_ROWS, rows);
            // SAFETY: the tile is within the memory and no other task has it. Any bits are a `Group`.
            let to =
                unsafe { std::slice::from_raw_parts_mut(start.at(tile.start * groups), tile.len() * groups) };
            for row in tile.clone() {
                let places = to[row - tile.start..].iter_mut().step_by(tile.len());
                let Some(values) = values.get(row * cols..(row + 1) * cols) else {
                    return places.for_each(|group| *group = Group::default());
                };
                enter!(I, {
                    for (group, values) in places.zip(values.as_chunks().0) {
                        *group = Group::new(values, format, offset);
                    }
                });
            }
        };
        pool::for_each(tiles.div_ceil(run), &|task| step(task, run, tiles).for_each(round_tile));
        Inputs { start, _memory: memory, rows, groups }
    }

    /// The first row's share of a group, in the tile of `rows` rows that starts at `first_row`.
    #[inline(always)]
    pub fn at(&self, first_row: usize, rows: usize, group: usize) -> *const Group {
        self.start.at(first_row * self.groups + group * rows)
    }
}

impl Group {
    /// Infinity or NaN among the values makes the scale so too, and with it the row's results.
    #[inline(always)]
    fn new(values: &[f32; GROUP], format: Format, offset: i32) -> Group {
        /// Adding this rounds to an integer, which the low bits then hold.
        const ROUNDER: f32 = 12_582_912.0;
        let peak = f32::from_bits(values.iter().fold(0, |peak, value| peak.max(value.abs().to_bits())));
        let (scale, inverse) = (peak / 127.0, if peak < 1e-36 { 0.0 } else { 127.0 / peak });
        let mut bytes = [0; GROUP];
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + ROUNDER).to_bits() as u8;
        }
        // Unsigned bytes are summed by one instruction.
        let sum = |half: &[u8]| half.iter().map(|&byte| i32::from(byte ^ 0x80)).sum::<i32>() - 128 * 16;
        let (first, second) = (sum(&bytes[..GROUP / 2]), sum(&bytes[GROUP / 2..]));
        let correction = |sum: i32| match format.has_shift {
            true => (sum as f32 * scale).to_bits(),
            false => (-offset * sum) as u32,
        };
        Group {
            codes: std::array::from_fn(|step| u32::from_ne_bytes(bytes.as_chunks().0[step])),
            scale,
            corrections: [
                correction(if format.spans == 1 { first + second } else { first }),
                correction(second),
            ],
        }
    }
}
