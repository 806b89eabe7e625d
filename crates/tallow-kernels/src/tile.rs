//! The innermost loop of matrix products and attention: a few rows times a panel, summed in registers.
//!
//! A panel is the right-hand side's columns, one vector wide, stored row after row.

use crate::memory::CACHE_LINE;
use crate::simd::{Element, Vector, prefetch, prefetch_near};

/// The most rows that a tile has on any instruction set.
pub(crate) const MAX_ROWS: usize = 8;

/// Steps of depth in one turn of the loop. NEON's step is long enough alone, and with more the compiler loads so
/// far ahead that sums leave their registers.
const UNROLL: usize = if cfg!(target_arch = "aarch64") { 1 } else { 4 };

/// How many bytes ahead of its use a panel that streams from memory is asked for.
const PANEL_AHEAD: usize = 8192;

/// Memory to bring into cache while a tile is computed: `step` more bytes for each step of depth.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    pub start: *const u8,
    pub step: usize,
}

/// What a tile asks memory for.
#[derive(Clone, Copy)]
pub(crate) enum Prefetch {
    Nothing,
    /// What later tiles will read.
    Later(Lookahead),
    /// Its own panel, just ahead of its use.
    Panel,
}

/// Multiplies `ROWS` rows of `depth` elements at `a` by the first columns of a panel that is `width` wide. Each
/// sum runs in order of depth.
///
/// # Safety
/// All those elements of `a`, and `depth` rows at `panel`, must be valid to read. A row must hold a vector.
#[inline(always)]
pub(crate) unsafe fn multiply<W: Vector, E: Element, const ROWS: usize>(
    mut a: *const f32,
    [row_stride, depth_stride]: [isize; 2],
    (mut panel, width): (*const E, usize),
    depth: usize,
    mut wanted: Prefetch,
) -> [W; ROWS] {
    let mut sums = [W::zero(); ROWS];
    macro_rules! accumulate {
        () => {
            // SAFETY: this runs `depth` times, each a step further along both operands.
            unsafe {
                let b: W = E::load(panel);
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum = W::splat_factor(*a.offset(row as isize * row_stride)).mul_add(b, *sum);
                }
                (a, panel) = (a.wrapping_offset(depth_stride), panel.add(width));
            }
        };
    }
    for _ in 0..depth / UNROLL {
        for _ in 0..UNROLL {
            match &mut wanted {
                Prefetch::Nothing => {}
                Prefetch::Later(ahead) => {
                    prefetch(ahead.start);
                    ahead.start = ahead.start.wrapping_add(ahead.step);
                }
                Prefetch::Panel => {
                    for line in 0..(W::LANES * size_of::<E>()).div_ceil(CACHE_LINE) {
                        prefetch_near(panel.wrapping_byte_add(PANEL_AHEAD + line * CACHE_LINE));
                    }
                }
            }
            accumulate!();
        }
    }
    #[allow(clippy::modulo_one)]
    for _ in 0..depth % UNROLL {
        accumulate!();
    }
    sums
}

/// How many of `remaining` rows the next tile takes. The last two tiles share theirs, because one with
/// few rows has too few sums to hide the latency of an addition.
#[inline(always)]
pub(crate) fn next_rows(remaining: usize, most: usize) -> usize {
    match remaining {
        _ if remaining <= most => remaining,
        _ if remaining < 2 * most => remaining.div_ceil(2),
        _ => most,
    }
}

/// Evaluates an expression with the constant `$name` equal to `$rows`, which is from 1 to `$most`.
macro_rules! with_rows {
    ($name:ident = $rows:expr, $most:expr, $body:expr) => {
        $crate::tile::with_rows!(@among [1 2 3 4 5 6 7 8] $name, $rows, $most, $body)
    };
    (@among [$($count:literal)*] $name:ident, $rows:expr, $most:expr, $body:expr) => {
        match $rows {
            $($count if const { $count <= $most } => {
                const $name: usize = $count;
                $body
            })*
            _ => unreachable!("a tile has too many rows"),
        }
    };
}
pub(crate) use with_rows;
