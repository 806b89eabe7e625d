//! Running totals. Floats add up in `f64`, as in PyTorch, since a total can't be folded in parts.

use super::lanes::{BLOCK, Lane, Reader, store};
use super::split;
use crate::Result;
use crate::array::Array;
use crate::primitive::{Binary, Scan};

pub(super) fn scan(scan: Scan, x: &Array) -> Result<Array> {
    match (scan.operator(), x.dtype.is_float()) {
        (Some(Binary::Add), true) => scan_rows(x, |total: f64, next| total + next),
        (Some(Binary::Add), false) => scan_rows(x, i64::wrapping_add),
        (Some(operator), false) => scan_rows(x, |a: i64, b| operator.on_ints(a.into(), b.into()) as i64),
        _ => scan_rows(x, |total, next| scan.on_floats(total, next)),
    }
}

fn scan_rows<L: Lane>(x: &Array, combine: impl Fn(L, L) -> L + Sync) -> Result<Array> {
    let (reader, width, size) = (Reader::new(x, &x.layout), x.shape()[x.layout.rank() - 1], x.dtype.size());
    Array::build(x.dtype, x.shape(), |out: &mut [u8]| {
        split(out, width * size, width, |first_row, out| {
            let (mut scratch, mut total, mut column) = ([L::default(); BLOCK], L::default(), 0);
            for (start, out) in (first_row * width..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
                let block = &mut scratch[..out.len() / size];
                reader.load(start, block);
                for value in &mut *block {
                    total = if column == 0 { *value } else { combine(total, *value) };
                    column = if column + 1 == width { 0 } else { column + 1 };
                    *value = total;
                }
                store(block, x.dtype, out);
            }
        });
    })
}
