//! Matrix products.
//!
//! Sums are in `f32`. Unless the product has a single column, an element's bits from [`gemm`] depend only on
//! its row of the left side and its column of the right: not on the other rows, the strides or packing.

mod column;
pub(crate) mod deep;
mod double;
mod driver;
pub(crate) mod output;
mod packed;
mod shallow;
mod strip;

use std::ops::Range;

pub use deep::Deep;
pub use double::gemm_f64;
use half::{bf16, f16};
pub use packed::{Packed, Panels};

use crate::block::Block;
use crate::map::{Source, Unary, transform, unary_with};
use crate::simd::{Element, Pair, Simd, dispatch, enter, inlined};

/// A matrix's storage.
#[derive(Clone, Copy, Debug)]
pub enum Elements<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// IEEE half precision.
    F16(&'a [f16]),
    /// Brain floats.
    BF16(&'a [bf16]),
}

impl Elements<'_> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::F32(data) => data.len(),
            Self::F16(data) => data.len(),
            Self::BF16(data) => data.len(),
        }
    }
}

/// A view of a matrix. Strides count elements, and may be zero or negative.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    /// The storage, which must hold every element of the view.
    pub data: Elements<'a>,
    /// The index in `data` of the element in row 0 and column 0.
    pub offset: usize,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
    /// The step from one row to the next.
    pub row_stride: isize,
    /// The step from one column to the next.
    pub col_stride: isize,
}

/// The right-hand side of a product.
#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    /// A matrix as it is stored.
    Plain(Matrix<'a>),
    /// A matrix laid out beforehand, which pays when it is used again.
    Packed(Panels<'a>),
}

/// A step applied to the product while it is in cache, with the same result as [`map`](crate::map) gives.
#[derive(Clone, Copy, Debug)]
pub enum Epilogue<'a> {
    /// Adds these `n` values to each row.
    Bias(&'a [f32]),
    /// Applies a function to each element.
    Activation(Unary),
    /// Adds a row-major `[m, n]` matrix.
    Residual(&'a [f32]),
}

impl Epilogue<'_> {
    /// The same step for some whole rows of the result, given as a range of its elements.
    pub fn part(self, elements: Range<usize>) -> Self {
        match self {
            Self::Residual(all) => Self::Residual(&all[elements]),
            other => other,
        }
    }
}

/// Evaluates an expression with `$block` as a matrix's [`Block`], whatever its type.
macro_rules! with_block {
    ($matrix:expr, $block:ident => $body:expr) => {
        $crate::gemm::with_block!(@among [F32 F16 BF16] $matrix, $block, $body)
    };
    (@among [$($variant:ident)*] $matrix:expr, $block:ident, $body:expr) => {
        match $matrix.data {
            $($crate::gemm::Elements::$variant(data) => {
                let $block = $matrix.block(data);
                $body
            })*
        }
    };
}
pub(crate) use with_block;

impl<'a> Matrix<'a> {
    /// A contiguous matrix of `f32`, stored row after row.
    pub fn row_major(data: &'a [f32], rows: usize, cols: usize) -> Self {
        Matrix { data: Elements::F32(data), offset: 0, rows, cols, row_stride: cols as isize, col_stride: 1 }
    }

    /// The same elements with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        let Matrix { rows, cols, row_stride, col_stride, .. } = self;
        Matrix { rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride, ..self }
    }

    #[inline(always)]
    pub(crate) fn block<E: Element>(self, data: &'a [E]) -> Block<'a, E> {
        Block::new(data, self.offset, [self.rows, self.cols], [self.row_stride, self.col_stride])
    }

    /// Some rows, [packed](Block::pack) to `to`.
    pub(crate) fn pack_rows<V: Simd>(self, rows: Range<usize>, width: usize, to: &mut [f32]) -> Block<'_> {
        with_block!(self, all => {
            all.slice(rows.clone(), 0..self.cols).pack::<V>(width, to);
        });
        Block::row_major(to, [rows.len(), self.cols], width)
    }

    /// The matrix as it is stored, if that is as slices of `f32`.
    #[inline(always)]
    pub(crate) fn contiguous_rows(self) -> Option<Block<'a>> {
        let Elements::F32(data) = self.data else { return None };
        Some(self.block(data)).filter(|block| block.has_contiguous_rows())
    }
}

/// Overwrites the row-major `[m, n]` matrix `out` with `a`, `[m, k]`, times `b`, `[k, n]`, and applies
/// the epilogue's steps in order. Any size may be 0. Large products use the pool.
pub fn gemm(a: Matrix, b: Rhs, epilogue: &[Epilogue], out: &mut [f32]) {
    dispatch!(V => gemm_with::<V>(a, b, epilogue, out))
}

pub(crate) fn gemm_with<V: Simd>(a: Matrix, b: Rhs, epilogue: &[Epilogue], out: &mut [f32]) {
    let [k, n] = match b {
        Rhs::Plain(b) => [b.rows, b.cols],
        Rhs::Packed(b) => b.shape(),
    };
    check(a, [k, n], epilogue, out.len());
    match b {
        _ if out.is_empty() => {}
        _ if k == 0 => {
            out.fill(0.0);
            apply_afterwards::<V>(epilogue, n, out);
        }
        Rhs::Plain(b) if n == 1 => {
            column::multiply::<V>(a, b, out);
            apply_afterwards::<V>(epilogue, n, out);
        }
        Rhs::Plain(b) if shallow::multiply::<V>(a, b, out) => apply_afterwards::<V>(epilogue, n, out),
        _ => driver::multiply::<V>(a, b, n, epilogue, out),
    }
}

fn check(a: Matrix, [k, n]: [usize; 2], epilogue: &[Epilogue], out_len: usize) {
    assert_eq!(a.cols, k, "the inner sizes differ");
    assert_eq!(a.rows.checked_mul(n), Some(out_len), "the output is not [m, n]");
    check_epilogue(epilogue, n, out_len);
}

pub(crate) fn check_epilogue(epilogue: &[Epilogue], n: usize, out_len: usize) {
    for step in epilogue {
        match step {
            Epilogue::Bias(bias) => assert_eq!(bias.len(), n, "the bias is not [n]"),
            Epilogue::Residual(residual) => {
                assert_eq!(residual.len(), out_len, "the residual is not [m, n]")
            }
            Epilogue::Activation(_) => {}
        }
    }
}

/// Applies an epilogue to a finished `[m, n]` matrix.
pub(crate) fn apply_afterwards<V: Simd>(epilogue: &[Epilogue], n: usize, out: &mut [f32]) {
    let add = inlined!(|addend: Source, out: &mut [f32]| {
        transform([Source::Output, addend], out, inlined!(|[sum, term]: [Pair<V>; 2]| sum + term))
    });
    for step in epilogue {
        match *step {
            Epilogue::Bias(&[]) => {}
            Epilogue::Bias(&[bias]) => enter!(V, add(Source::Splat(bias), out)),
            Epilogue::Bias(bias) => enter!(
                V,
                for row in out.chunks_exact_mut(n) {
                    add(Source::Slice(bias), row);
                }
            ),
            Epilogue::Activation(op) => unary_with::<V>(op, Source::Output, out),
            Epilogue::Residual(residual) => enter!(V, add(Source::Slice(residual), out)),
        }
    }
}
