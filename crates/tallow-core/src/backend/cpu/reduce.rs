//! Reductions. Long ones are folded in parts of a fixed length, which keeps sums accurate, lets threads
//! share the work, and gives the same result on any number of them.

use std::ops::Range;

use tallow_kernels::reduce as vector;

use super::elementwise::{Arithmetic, cast};
use super::lanes::{BLOCK, Reader, with_lane};
use super::{TASK_ELEMENTS, split};
use crate::array::{Array, Layout};
use crate::primitive::{Binary, Reduce, Reduction};
use crate::shape::PerAxis;
use crate::{DType, Result};

/// Rows shorter than this aren't worth a vector kernel call each.
const SHORT: usize = 16;

/// How many rows are folded into one before the partial results are folded in turn.
const ROWS_PER_PART: usize = 256;

pub(super) fn reduce(Reduce { reduction, axes }: &Reduce, x: &Array, shape: &[usize]) -> Result<Array> {
    let dtype = if reduction.finds_position() { DType::I64 } else { x.dtype };
    if x.count() == 0 {
        let nothing =
            if reduction.finds_position() { [0; 8] } else { reduction.identity(dtype).to_bytes(dtype) };
        return Array::uniform(&nothing, dtype, shape);
    }
    let kept: PerAxis<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let flat = with_lane!(x.dtype, L => if reduction.finds_position() {
        find::<L>(*reduction, x, &kept, axes)?
    } else {
        let folded: PerAxis<usize> = x.layout.memory_order().into_iter().filter(|axis| axes.contains(axis)).collect();
        cast(fold::<L>(reduction.operator(), x, &kept, &folded)?, dtype)?
    });
    Ok(flat.viewed(|_| Layout::row_major(shape)))
}

/// A dense array of lanes with an element for each index of the `kept` axes.
fn fold<L: Fold>(operator: Binary, x: &Array, kept: &[usize], folded: &[usize]) -> Result<Array> {
    let (outputs, length) = (x.layout.select(kept.iter().copied()), x.layout.select(folded.iter().copied()));
    let innermost =
        |layout: &Layout| layout.merged().strides.last().map_or(usize::MAX, |step| step.unsigned_abs());
    let along_rows =
        outputs.count() < SHORT || (length.count() >= SHORT && innermost(&length) < innermost(&outputs));
    let (outputs, length) = (outputs.count(), length.count());
    let (partial, parts_axis) = if along_rows {
        let reader = Reader::new(x, &x.layout.select(kept.iter().chain(folded).copied()));
        (fold_along_rows::<L>(operator, &reader, outputs, length)?, 1)
    } else {
        let reader = Reader::new(x, &x.layout.select(folded.iter().chain(kept).copied()));
        (fold_across_rows::<L>(operator, &reader, length, outputs)?, 0)
    };
    if partial.count() == outputs {
        Ok(partial)
    } else {
        fold::<L>(operator, &partial, &[1 - parts_axis], &[parts_axis])
    }
}

/// Folds each part of each row: `[rows, width]` gives `[rows, parts]`.
fn fold_along_rows<L: Fold>(operator: Binary, x: &Reader, rows: usize, width: usize) -> Result<Array> {
    let parts = width.div_ceil(TASK_ELEMENTS);
    Array::build(L::DTYPE, &[rows, parts], |out: &mut [L]| {
        split(out, 1, width.min(TASK_ELEMENTS), |first, out| {
            let (mut scratch, mut totals) = ([L::default(); BLOCK], [L::default(); TASK_ELEMENTS / BLOCK]);
            for (index, out) in (first..).zip(out) {
                let (row, column) = (index / parts, index % parts * TASK_ELEMENTS);
                let part = row * width + column..row * width + width.min(column + TASK_ELEMENTS);
                let totals = &mut totals[..part.len().div_ceil(BLOCK)];
                for (block, total) in blocks(part).zip(&mut *totals) {
                    *total = L::fold(operator, x.view(block.start, &mut scratch[..block.len()]));
                }
                *out = if let [total] = *totals { total } else { L::fold(operator, totals) };
            }
        });
    })
}

/// Folds each group of rows into one: `[rows, width]` gives `[parts, width]`.
fn fold_across_rows<L: Fold>(operator: Binary, x: &Reader, rows: usize, width: usize) -> Result<Array> {
    Array::build(L::DTYPE, &[rows.div_ceil(ROWS_PER_PART), width], |out: &mut [L]| {
        split(out, BLOCK, BLOCK * rows.min(ROWS_PER_PART), |first_block, mut out| {
            let [mut scratch, mut first, mut second] = [[L::default(); BLOCK]; 3];
            let mut position = first_block * BLOCK;
            while !out.is_empty() {
                let (top, column) = (position / width * ROWS_PER_PART, position % width);
                let (piece, rest) = out.split_at_mut(out.len().min(width - column).min(BLOCK));
                let (mut total, mut next) = (&mut first[..piece.len()], &mut second[..piece.len()]);
                x.load(top * width + column, total);
                for row in top + 1..rows.min(top + ROWS_PER_PART) {
                    L::binary(
                        operator,
                        total,
                        x.view(row * width + column, &mut scratch[..piece.len()]),
                        next,
                    );
                    std::mem::swap(&mut total, &mut next);
                }
                piece.copy_from_slice(total);
                (position, out) = (position + piece.len(), rest);
            }
        });
    })
}

/// The position of each row's first NaN, or else of its first extreme.
fn find<L: Fold>(reduction: Reduction, x: &Array, kept: &[usize], searched: &[usize]) -> Result<Array> {
    let reader = Reader::new(x, &x.layout.select(kept.iter().chain(searched).copied()));
    let width = x.layout.select(searched.iter().copied()).count();
    let is_nan = |value: L| value.partial_cmp(&value).is_none();
    let beats =
        |a: L, b: L| !is_nan(b) && (is_nan(a) || if reduction == Reduction::ArgMax { a > b } else { a < b });
    Array::build(DType::I64, &[x.count() / width], |out: &mut [i64]| {
        split(out, 1, width, |first_row, out| {
            let mut scratch = [L::default(); BLOCK];
            for (row, out) in (first_row..).zip(out) {
                let mut best = None;
                for block in blocks(0..width) {
                    let values = reader.view(row * width + block.start, &mut scratch[..block.len()]);
                    let extreme = L::fold(reduction.operator(), values);
                    if best.is_none_or(|best| beats(extreme, best)) {
                        let within = values.iter().position(|&value| value == extreme || is_nan(value));
                        (best, *out) = (Some(extreme), (block.start + within.unwrap_or(0)) as i64);
                    }
                }
            }
        });
    })
}

fn blocks(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(BLOCK).map(move |start| start..range.end.min(start + BLOCK))
}

trait Fold: Arithmetic {
    /// Folds a block that isn't empty.
    fn fold(operator: Binary, values: &[Self]) -> Self;
}

impl Fold for f32 {
    fn fold(operator: Binary, values: &[f32]) -> f32 {
        match operator {
            Binary::Add => vector::sum(values),
            Binary::Max => vector::max(values),
            Binary::Min => vector::min(values),
            _ => values.iter().product(),
        }
    }
}

impl Fold for f64 {
    fn fold(operator: Binary, values: &[f64]) -> f64 {
        match operator {
            Binary::Add => values.iter().sum(),
            _ => values[1..].iter().fold(values[0], |a, &b| operator.on_floats(a, b)),
        }
    }
}

impl Fold for i64 {
    fn fold(operator: Binary, values: &[i64]) -> i64 {
        match operator {
            Binary::Add => values.iter().fold(0, |a, &b| a.wrapping_add(b)),
            _ => values[1..].iter().fold(values[0], |a, &b| operator.on_ints(a.into(), b.into()) as i64),
        }
    }
}
