//! Laying quantized matrices out as panels.

use std::ops::Range;

use super::Blocks;
use super::format::{Field, Fixed, Format, GROUP, STEPS, with_format};
use crate::block::step;
use crate::memory::Shared;
use crate::pool;
use crate::quant::{Parts, QType};
use crate::simd::integers::{Integers, dispatch_integers};
use crate::simd::{Pair, Vector};
use crate::slab::Plot;

/// About how many bytes one task packs.
const TASK_BYTES: usize = 256 << 10;

/// A quantized matrix laid out for [`multiply`](super::multiply). It takes at most 4% more than its blocks.
pub struct PackedBlocks {
    buffer: Plot,
    pub(super) kind: QType,
    pub(super) rows: usize,
    pub(super) cols: usize,
    panel_bytes: usize,
    shape: PanelShape,
}

/// What about a panel depends on the instruction set.
#[derive(Clone, Copy, Debug, PartialEq)]
struct PanelShape {
    width: usize,
    has_signed_weights: bool,
}

impl PanelShape {
    fn of<I: Integers>() -> PanelShape {
        PanelShape { width: Pair::<I::Floats>::LANES, has_signed_weights: I::HAS_SIGNED_WEIGHTS }
    }
}

impl PackedBlocks {
    /// Copies a matrix of a type that [can be packed](super::can_pack), on the pool if it is large. `on_copied`
    /// hears of each range of the bytes that won't be read again.
    pub fn new(blocks: Blocks, on_copied: &(dyn Fn(Range<usize>) + Sync)) -> PackedBlocks {
        let shape = dispatch_integers!(I => PanelShape::of::<I>());
        with_format!(blocks.kind, F => Self::with_packer(blocks, shape, F::FORMAT, pack_panel::<F>, on_copied))
    }

    fn with_packer(
        blocks: Blocks,
        shape: PanelShape,
        format: Format,
        pack: fn(&[u8], usize, PanelShape, &mut [u8]),
        on_copied: &(dyn Fn(Range<usize>) + Sync),
    ) -> PackedBlocks {
        let (Blocks { kind, bytes, rows, cols }, row_bytes) = (blocks, blocks.row_bytes());
        let (panels, panel_bytes) =
            (rows.div_ceil(shape.width), format.header_at(cols / GROUP) * shape.width);
        let buffer = Plot::new::<u8>(panels * panel_bytes);
        let (start, run) = (Shared::new(buffer.start::<u8>()), TASK_BYTES.div_ceil(panel_bytes.max(1)));
        let source = |panels: Range<usize>| {
            panels.start * shape.width * row_bytes..(panels.end * shape.width).min(rows) * row_bytes
        };
        pool::for_each(panels.div_ceil(run), &|task| {
            for panel in step(task, run, panels) {
                // SAFETY: the panel is within the buffer, no other task has it, and it is zeroed before use.
                let to = unsafe {
                    start.at(panel * panel_bytes).write_bytes(0, panel_bytes);
                    std::slice::from_raw_parts_mut(start.at(panel * panel_bytes), panel_bytes)
                };
                pack(&bytes[source(panel..panel + 1)], row_bytes, shape, to);
            }
            on_copied(source(step(task, run, panels)));
        });
        PackedBlocks { buffer, kind, rows, cols, panel_bytes, shape }
    }

    /// The type of the blocks.
    pub fn kind(&self) -> QType {
        self.kind
    }

    /// The start of a panel, which has all of `cols`.
    pub(super) fn panel<I: Integers>(&self, panel: usize) -> *const u8 {
        assert_eq!(self.shape, PanelShape::of::<I>(), "the matrix was packed for another instruction set");
        self.buffer.start::<u8>().wrapping_add(panel * self.panel_bytes)
    }
}

fn pack_panel<F: Fixed>(rows: &[u8], row_bytes: usize, shape: PanelShape, panel: &mut [u8]) {
    let (kind, format, width, mut parts) = (F::KIND, F::FORMAT, shape.width, Parts::NEUTRAL);
    let sign = if format.bits == 8 && shape.has_signed_weights { 0x80 } else { 0 };
    for (index, to) in panel.chunks_exact_mut(format.block_bytes() * width).enumerate() {
        for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
            parts.read(kind, &row[index * kind.block_bytes()..][..kind.block_bytes()]);
            let mut put = |at: usize, bytes: &[u8]| {
                to[at * width + lane * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
            };
            put(0, &parts.scale.to_ne_bytes());
            if format.has_shift {
                put(2, &parts.shift.to_ne_bytes());
            }
            for (group, codes) in parts.codes.as_chunks::<GROUP>().0.iter().enumerate().take(format.groups) {
                let start = format.group_at(group);
                for span in 0..format.spans {
                    let (at, index) = (start + span * format.multiplier_bytes, group * format.spans + span);
                    let (scale, shift) =
                        (parts.scale_multipliers[index] as u8, parts.shift_multipliers[index]);
                    match format.multiplier_bytes {
                        0 => {}
                        1 => put(at, &[if format.has_shift { scale | shift << 4 } else { scale }]),
                        _ => {
                            put(at, &[scale]);
                            put(at + 1, &[shift]);
                        }
                    }
                }
                let words = interleave::<F>(codes.map(|code| code ^ sign));
                for (index, word) in words.iter().enumerate().take(format.bits) {
                    put(start + format.multipliers_bytes() + 4 * index, &word.to_ne_bytes());
                }
            }
        }
    }
}

/// A group's codes in its first `bits` words.
#[inline(always)]
fn interleave<F: Fixed>(codes: [u8; GROUP]) -> [u32; STEPS] {
    let mut words = [0; STEPS];
    for (step, &four) in codes.as_chunks().0.iter().enumerate() {
        let mut put = |Field { word, mask, shift }| {
            let bits = u32::from_ne_bytes(four) & mask;
            words[word] |= if shift < 0 { bits >> -shift } else { bits << shift };
        };
        let (low, high) = F::FORMAT.fields(step);
        put(low);
        high.map(put);
    }
    words
}
