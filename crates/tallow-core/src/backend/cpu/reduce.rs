//! Reductions. Long ones are folded in parts of a fixed length, which keeps sums accurate, lets threads
//! share the work, and gives the same result on any number of them.

use std::ops::Range;

use tallow_kernels::reduce as vector;

use super::elementwise::{Arithmetic, cast};
use super::lanes::{BLOCK, Lane, Reader, with_lane};
use super::{TASK_ELEMENTS, split};
use crate::array::{Array, Layout};
use crate::per_axis::PerAxis;
use crate::primitive::{Binary, Reduce, Reduction};
use crate::{DType, Result};

/// Rows shorter than this aren't worth a vector kernel call each.
const SHORT: usize = 16;

/// How many rows are folded into one before the partial results are folded in turn.
const ROWS_PER_PART: usize = 256;

/// Elements in some row-major order, read or computed a block at a time.
pub(super) trait Blocks<L>: Sync {
    /// As many elements from `start` on as `scratch` holds, which is at most [`BLOCK`].
    fn block<'a>(&'a self, start: usize, scratch: &'a mut [L]) -> &'a [L];
}

impl<L: Lane> Blocks<L> for Reader<'_> {
    fn block<'a>(&'a self, start: usize, scratch: &'a mut [L]) -> &'a [L] {
        self.view(start, scratch)
    }
}

pub(super) fn reduce(reduce: &Reduce, x: &Array, shape: &[usize]) -> Result<Array> {
    if x.count() == 0 {
        return match reduce.reduction.finds_position() {
            true => Array::uniform(&[0; 8], DType::I64, shape),
            false => Array::uniform(&reduce.reduction.identity(x.dtype).to_bytes(x.dtype), x.dtype, shape),
        };
    }
    if !reduce.reduction.finds_position() {
        return cast(
            with_lane!(x.dtype, L => reduce_blocks::<L, _>(reduce, &x.layout, in_order(x))?),
            x.dtype,
        );
    }
    let kept: PerAxis<usize> = (0..shape.len()).filter(|axis| !reduce.axes.contains(axis)).collect();
    let flat = with_lane!(x.dtype, L => find::<L>(reduce.reduction, x, &kept, &reduce.axes)?);
    Ok(flat.viewed(|_| Layout::row_major(shape)))
}

fn in_order<'a>(x: &'a Array) -> impl FnOnce(&[usize]) -> Reader<'a> {
    |order| Reader::new(x, &x.layout.select(order.iter().copied()))
}

/// Reduces elements that lie as `layout` says, which `source` gives with their axes in any order.
pub(super) fn reduce_blocks<L: Fold, B: Blocks<L>>(
    Reduce { reduction, axes }: &Reduce,
    layout: &Layout,
    source: impl FnOnce(&[usize]) -> B,
) -> Result<Array> {
    let mut shape = layout.shape.clone();
    axes.iter().for_each(|&axis| shape[axis] = 1);
    if layout.count() == 0 {
        return Array::uniform(&reduction.identity(L::DTYPE).to_bytes(L::DTYPE), L::DTYPE, &shape);
    }
    let kept: PerAxis<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let folded: PerAxis<usize> =
        layout.memory_order().iter().copied().filter(|axis| axes.contains(axis)).collect();
    let (mut partial, mut parts_axis) = fold(reduction.operator(), layout, &kept, &folded, source)?;
    while partial.shape()[parts_axis] > 1 {
        let (kept, folded) = ([1 - parts_axis], [parts_axis]);
        (partial, parts_axis) =
            fold::<L, _>(reduction.operator(), &partial.layout, &kept, &folded, in_order(&partial))?;
    }
    Ok(partial.viewed(|_| Layout::row_major(&shape)))
}

/// A matrix of partial results, and which of its axes has the parts. The other stands for the `kept` axes.
fn fold<L: Fold, B: Blocks<L>>(
    operator: Binary,
    layout: &Layout,
    kept: &[usize],
    folded: &[usize],
    source: impl FnOnce(&[usize]) -> B,
) -> Result<(Array, usize)> {
    let (outputs, length) = (layout.select(kept.iter().copied()), layout.select(folded.iter().copied()));
    let innermost =
        |layout: &Layout| layout.merged().strides.last().map_or(usize::MAX, |step| step.unsigned_abs());
    let along_rows =
        outputs.count() < SHORT || (length.count() >= SHORT && innermost(&length) < innermost(&outputs));
    let joined =
        |outer: &[usize], inner: &[usize]| outer.iter().chain(inner).copied().collect::<PerAxis<_>>();
    Ok(match along_rows {
        true => {
            (fold_along_rows(operator, &source(&joined(kept, folded)), outputs.count(), length.count())?, 1)
        }
        false => {
            (fold_across_rows(operator, &source(&joined(folded, kept)), length.count(), outputs.count())?, 0)
        }
    })
}

/// Folds each part of each row: `[rows, width]` gives `[rows, parts]`.
fn fold_along_rows<L: Fold>(operator: Binary, x: &dyn Blocks<L>, rows: usize, width: usize) -> Result<Array> {
    let parts = width.div_ceil(TASK_ELEMENTS);
    Array::build(L::DTYPE, &[rows, parts], |out: &mut [L]| {
        split(out, 1, width.min(TASK_ELEMENTS), |first, out| {
            let (mut scratch, mut totals) = ([L::default(); BLOCK], [L::default(); TASK_ELEMENTS / BLOCK]);
            for (index, out) in (first..).zip(out) {
                let (row, column) = (index / parts, index % parts * TASK_ELEMENTS);
                let part = row * width + column..row * width + width.min(column + TASK_ELEMENTS);
                let totals = &mut totals[..part.len().div_ceil(BLOCK)];
                for (block, total) in blocks(part).zip(&mut *totals) {
                    *total = L::fold(operator, x.block(block.start, &mut scratch[..block.len()]));
                }
                *out = if let [total] = *totals { total } else { L::fold(operator, totals) };
            }
        });
    })
}

/// Folds each group of rows into one: `[rows, width]` gives `[parts, width]`.
fn fold_across_rows<L: Fold>(
    operator: Binary,
    x: &dyn Blocks<L>,
    rows: usize,
    width: usize,
) -> Result<Array> {
    Array::build(L::DTYPE, &[rows.div_ceil(ROWS_PER_PART), width], |out: &mut [L]| {
        split(out, BLOCK, BLOCK * rows.min(ROWS_PER_PART), |first_block, mut out| {
            let (mut space, mut position) = ([[L::default(); BLOCK]; 3], first_block * BLOCK);
            while !out.is_empty() {
                let (top, column) = (position / width * ROWS_PER_PART, position % width);
                let (piece, rest) = out.split_at_mut(out.len().min(width - column).min(BLOCK));
                let starts = top * width + column..rows.min(top + ROWS_PER_PART) * width + column;
                fold_rows(operator, x, starts, width, &mut space, piece);
                (position, out) = (position + piece.len(), rest);
            }
        });
    })
}

/// Folds the rows that start within `starts`, `width` apart, into `out`.
///
/// Whole rows are folded as many at a time as a block holds, and that block is then folded in halves.
fn fold_rows<L: Fold>(
    operator: Binary,
    x: &dyn Blocks<L>,
    starts: Range<usize>,
    width: usize,
    [scratch, total, next]: &mut [[L; BLOCK]; 3],
    out: &mut [L],
) {
    let (mut total, mut next, row) = (&mut total[..], &mut next[..], out.len());
    let together = if row == width { BLOCK / width } else { 1 };
    let length_from = |start: usize| together.min((starts.end - start) / width) * row;
    let mut length = length_from(starts.start);
    total[..length].copy_from_slice(x.block(starts.start, &mut scratch[..length]));
    for start in starts.clone().step_by(together * width).skip(1) {
        let added = length_from(start);
        L::binary(operator, &total[..added], x.block(start, &mut scratch[..added]), &mut next[..added]);
        next[added..length].copy_from_slice(&total[added..length]);
        std::mem::swap(&mut total, &mut next);
    }
    while length > row {
        let half = length / row / 2 * row;
        L::binary(operator, &total[..half], &total[length - half..length], &mut next[..half]);
        length -= half;
        next[half..length].copy_from_slice(&total[half..length]);
        std::mem::swap(&mut total, &mut next);
    }
    out.copy_from_slice(&total[..row]);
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

pub(super) trait Fold: Arithmetic {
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
