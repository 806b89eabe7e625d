//! Outer products and tiny ones, whose time goes on storing results and on setting up, not on arithmetic.
//!
//! Results are written straight through, a row after another, with the same bits as the tiles give.

use super::{Elements, Matrix};
use crate::block::Block;
use crate::simd::{Simd, enter};

/// The most multiply-adds in a tiny product.
const TINY_WORK: usize = 256;
/// The most elements in an outer product. Larger ones use the pool.
const OUTER_LEN: usize = 64 * 1024;

/// Sets `out` to `a` times `b`, for sizes that are checked and not 0, if the product suits. Returns whether
/// it does.
pub(super) fn multiply<V: Simd>(a: Matrix, b: Matrix, out: &mut [f32]) -> bool {
    let is_small =
        if a.cols == 1 { out.len() <= OUTER_LEN } else { out.len().saturating_mul(a.cols) <= TINY_WORK };
    let (true, Elements::F32(data), Some(b)) = (is_small, a.data, b.contiguous_rows()) else { return false };
    let a = a.block(data);
    enter!(V, by_rows::<V>(a, b, out));
    true
}

#[inline(always)]
fn by_rows<V: Simd>(a: Block, b: Block, out: &mut [f32]) {
    let [depth, n] = b.shape();
    let whole = if depth == 1 { n - n % V::LANES } else { 0 };
    for row in 0..a.shape()[0] {
        let (out, factor) = (&mut out[row * n..], V::splat(a.get(row, 0)));
        for (out, b) in out[..whole].chunks_exact_mut(V::LANES).zip(b.row(0).chunks_exact(V::LANES)) {
            factor.mul_add(V::read(b), V::zero()).write(out);
        }
        for col in (whole..n).step_by(V::LANES) {
            let mut sum = V::zero();
            for step in 0..depth {
                sum = V::splat(a.get(row, step)).mul_add(V::read_partial(&b.row(step)[col..]), sum);
            }
            // A whole vector is quicker to store, and the rows that it runs into are written later.
            sum.write_partial(&mut out[col..]);
        }
    }
}
