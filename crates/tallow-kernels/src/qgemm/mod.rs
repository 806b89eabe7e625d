//! Products of `f32` rows and the transpose of a block-quantized matrix.
//!
//! The common types are laid out as panels once, and multiplied in integers after each 32 inputs have been
//! rounded to 8 bits. A row's result has the same bits alone or among others. The other types are decoded a
//! few rows at a time.

mod driver;
mod format;
mod inputs;
mod packed;
mod tile;

use format::with_format;
pub use packed::PackedBlocks;

use crate::block::step;
use crate::gemm::{Epilogue, Matrix, Rhs, apply_afterwards, check_epilogue, gemm_with};
use crate::memory::{Scratch, Shared};
use crate::pool;
use crate::quant::{QType, decode};
use crate::simd::integers::dispatch_integers;
use crate::simd::{Simd, dispatch};

/// How many rows of a matrix are decoded at a time.
const DECODED_ROWS: usize = 32;

/// A `[rows, cols]` matrix whose rows are whole blocks, one after another.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    /// How the blocks are encoded.
    pub kind: QType,
    /// All the blocks.
    pub bytes: &'a [u8],
    /// The number of rows.
    pub rows: usize,
    /// The number of values in a row.
    pub cols: usize,
}

impl Blocks<'_> {
    fn row_bytes(&self) -> usize {
        let row_bytes = self.cols / self.kind.block_len() * self.kind.block_bytes();
        let is_whole = self.cols.is_multiple_of(self.kind.block_len());
        assert!(is_whole && self.rows.checked_mul(row_bytes) == Some(self.bytes.len()), "not [rows, cols]");
        row_bytes
    }
}

/// Whether [`PackedBlocks`] takes this type.
pub fn can_pack(kind: QType) -> bool {
    format::Format::of(kind).is_some()
}

/// One product of some rows, `[m, k]`. All its matrices are row-major.
pub struct Target<'a> {
    /// `[n, k]`, which is transposed.
    pub weights: &'a PackedBlocks,
    /// What is applied to the product.
    pub epilogue: &'a [Epilogue<'a>],
    /// `[m, n]`, which is overwritten.
    pub out: &'a mut [f32],
}

/// Multiplies `a` by each target's weights, which are all of one type and depth. Large products use the pool.
pub fn multiply(a: &[f32], targets: &mut [Target]) {
    let (kind, k) = (targets[0].weights.kind, targets[0].weights.cols);
    for Target { weights, epilogue, out } in &*targets {
        assert!((weights.kind, weights.cols) == (kind, k), "the weights differ in type or depth");
        checked_rows(a, [weights.rows, k], epilogue, out);
    }
    if !a.is_empty() {
        dispatch_integers!(I => with_format!(kind, F => driver::multiply::<I, F>(a, targets)))
    }
}

/// Like [`multiply`] for one matrix of any type, and without rounding `a`.
pub fn multiply_decoded(a: &[f32], weights: Blocks, epilogue: &[Epilogue], out: &mut [f32]) {
    let m = checked_rows(a, [weights.rows, weights.cols], epilogue, out);
    if m > 0 {
        dispatch!(V => by_decoded_rows::<V>(Matrix::row_major(a, m, weights.cols), weights, epilogue, out))
    }
}

fn checked_rows(a: &[f32], [n, k]: [usize; 2], epilogue: &[Epilogue], out: &[f32]) -> usize {
    assert!(n > 0 && k > 0, "the weights are empty");
    let m = a.len() / k;
    assert!(m * k == a.len() && m.checked_mul(n) == Some(out.len()), "the sizes aren't [m, k] and [m, n]");
    check_epilogue(epilogue, n, out.len());
    m
}

fn by_decoded_rows<V: Simd>(a: Matrix, weights: Blocks, epilogue: &[Epilogue], out: &mut [f32]) {
    let (row_bytes, n, k, result) =
        (weights.row_bytes(), weights.rows, weights.cols, Shared::new(out.as_mut_ptr()));
    pool::for_each(n.div_ceil(DECODED_ROWS), &|task| {
        let rows = step(task, DECODED_ROWS, n);
        let mut scratch = Scratch::new(rows.len() * (k + a.rows));
        let (decoded, product) = scratch.floats().split_at_mut(rows.len() * k);
        decode(weights.kind, &weights.bytes[rows.start * row_bytes..rows.end * row_bytes], decoded);
        gemm_with::<V>(a, Rhs::Plain(Matrix::row_major(decoded, rows.len(), k).transposed()), &[], product);
        for (row, values) in product.chunks(rows.len()).enumerate() {
            // SAFETY: these columns of the row are within the result, and no other task has them.
            unsafe {
                result.at(row * n + rows.start).copy_from_nonoverlapping(values.as_ptr(), values.len())
            };
        }
    });
    apply_afterwards::<V>(epilogue, n, out);
}
