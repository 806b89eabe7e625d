//! Products with a single column, which would waste all but one lane of a panel.

use super::{Matrix, Rhs, driver, with_block};
use crate::block::steps;
use crate::memory::Scratch;
use crate::pool;
use crate::reduce::dot;
use crate::simd::{Simd, enter};

/// Multiply-adds in one task.
const TASK_WORK: usize = 32 * 1024;
/// The deepest sum that one pass adds, which bounds the copy of the column.
const PASS_DEPTH: usize = 16 * 1024;

/// Sets `out` to `a` times the column `b`, for sizes that are checked and not 0.
pub(super) fn multiply<V: Simd>(a: Matrix, b: Matrix, out: &mut [f32]) {
    let Some(a) = a.contiguous_rows() else {
        // A column is laid out as a row is, so the transposed product has the same result.
        return driver::multiply::<V>(b.transposed(), Rhs::Plain(a.transposed()), a.rows, &[], out);
    };
    out.fill(0.0);
    for depth in steps(0..b.rows, PASS_DEPTH) {
        let width = depth.len().next_multiple_of(V::LANES);
        let mut scratch = Scratch::new(width);
        let column =
            with_block!(b, b => b.slice(depth.clone(), 0..1).transposed().pack::<V>(width, scratch.floats()));
        pool::for_each_chunk(out, TASK_WORK.div_ceil(width), |first_row, out| {
            enter!(V, {
                for (row, sum) in (first_row..).zip(out) {
                    *sum += dot::<V>(&a.row(row)[depth.clone()], column.row(0));
                }
            })
        });
    }
}
