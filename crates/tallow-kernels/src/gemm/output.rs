//! Storing a product's tiles, with the epilogue.

use super::Epilogue;
use crate::map::{Source, Unary, unary_with};
use crate::math::relu;
use crate::memory::Shared;
use crate::simd::{Pair, Simd, Vector};

/// The row-major result, and how sums enter it.
pub(crate) struct Output<'a> {
    pub start: Shared<f32>,
    pub cols: usize,
    /// Whether it holds the sums of earlier passes.
    pub accumulate: bool,
    /// Steps whose operands match the result's shape.
    pub epilogue: &'a [Epilogue<'a>],
}

impl Output<'_> {
    /// Adds earlier passes' sums, applies the epilogue and stores the tile, which is `cols` wide.
    ///
    /// # Safety
    /// The tile must lie within the output, and nothing else may use that part meanwhile.
    #[inline(always)]
    pub unsafe fn finish<V: Simd, const ROWS: usize>(
        &self,
        mut sums: [Pair<V>; ROWS],
        first_row: usize,
        first_col: usize,
        cols: usize,
    ) {
        let &Output { cols: stride, accumulate, epilogue, .. } = self;
        let offset = first_row * stride + first_col;
        let out = self.start.at(offset);
        // SAFETY: the caller vouches for this tile of the output, and the epilogue's operands match it.
        unsafe {
            if accumulate {
                add_rows(&mut sums, out, stride, cols);
            }
            for step in epilogue {
                match *step {
                    Epilogue::Bias(bias) => add_rows(&mut sums, bias.as_ptr().add(first_col), 0, cols),
                    Epilogue::Residual(residual) => {
                        add_rows(&mut sums, residual.as_ptr().add(offset), stride, cols)
                    }
                    Epilogue::Activation(Unary::Relu) => {
                        for sum in &mut sums {
                            *sum = relu(*sum);
                        }
                    }
                    Epilogue::Activation(op) => {
                        let mut spilled = sums;
                        unary_with::<V>(op, Source::Output, Vector::as_floats(&mut spilled));
                        sums = spilled;
                    }
                }
            }
            for (row, sum) in sums.iter().enumerate() {
                sum.store_partial(out.add(row * stride), cols);
            }
        }
    }
}

/// # Safety
/// `from` must be valid for reading `cols` elements in as many rows as `sums` has.
#[inline(always)]
unsafe fn add_rows<W: Vector>(sums: &mut [W], from: *const f32, stride: usize, cols: usize) {
    for (row, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller vouches for this row.
        *sum = *sum + unsafe { W::load_partial(from.add(row * stride), cols) };
    }
}
