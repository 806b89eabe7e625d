//! Double-precision products, in plain loops that the compiler vectorises for each instruction set.

use crate::block::steps;
use crate::pool;
use crate::simd::{Simd, dispatch, enter};

const TILE_ROWS: usize = 4;
const TILE_COLS: usize = 8;
/// Rows of the right side in one panel.
const DEPTH: usize = 128;
/// The fewest rows and multiply-adds in one task.
const TASK_ROWS: usize = 64;
const TASK_WORK: usize = 128 * 1024;

/// Overwrites `out`, `[m, n]`, with `a`, `[m, k]`, times `b`, `[k, n]`. All are row-major.
pub fn gemm_f64(a: &[f64], b: &[f64], m: usize, k: usize, n: usize, out: &mut [f64]) {
    assert_eq!(m.checked_mul(k), Some(a.len()), "the left side is not [m, k]");
    assert_eq!(k.checked_mul(n), Some(b.len()), "the right side is not [k, n]");
    assert_eq!(m.checked_mul(n), Some(out.len()), "the output is not [m, n]");
    out.fill(0.0);
    if !b.is_empty() {
        let rows = TASK_ROWS.max(TASK_WORK / b.len());
        dispatch!(V => pool::for_each_chunk(out, rows * n, |start, out| {
            enter!(V, accumulate::<V>(&a[start / n * k..], b, k, n, out))
        }))
    }
}

/// Adds the first rows of `a` times `b` to `out`.
#[inline(always)]
fn accumulate<V: Simd>(a: &[f64], b: &[f64], k: usize, n: usize, out: &mut [f64]) {
    let mut panel = [[0.0; TILE_COLS]; DEPTH];
    for depth in steps(0..k, DEPTH) {
        let panel = &mut panel[..depth.len()];
        for cols in steps(0..n, TILE_COLS) {
            for (to, row) in panel.iter_mut().zip(depth.clone()) {
                to[..cols.len()].copy_from_slice(&b[row * n..][cols.clone()]);
            }
            for rows in steps(0..out.len() / n, TILE_ROWS) {
                // A short tile repeats its last row.
                let a =
                    std::array::from_fn(|row| &a[(rows.start + row).min(rows.end - 1) * k..][depth.clone()]);
                for (row, sums) in rows.zip(multiply_tile::<V>(a, panel)) {
                    out[row * n..][cols.clone()].iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
                }
            }
        }
    }
}

#[inline(always)]
fn multiply_tile<V: Simd>(
    a: [&[f64]; TILE_ROWS],
    panel: &[[f64; TILE_COLS]],
) -> [[f64; TILE_COLS]; TILE_ROWS] {
    let mut sums = [[0.0; TILE_COLS]; TILE_ROWS];
    for (index, b) in panel.iter().enumerate() {
        for (sums, a) in sums.iter_mut().zip(a) {
            for (sum, &b) in sums.iter_mut().zip(b) {
                *sum = if V::FUSED { a[index].mul_add(b, *sum) } else { a[index] * b + *sum };
            }
        }
    }
    sums
}
