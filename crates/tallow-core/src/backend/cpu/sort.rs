//! Sorting and searching, on integer keys that have the order of the elements.

use tallow_kernels::with_scratch;

use super::lanes::{BLOCK, Reader};
use super::split;
use crate::array::Array;
use crate::primitive::{ArgSort, Search};
use crate::{DType, Result};

const SIGN: u64 = 1 << 63;

/// About how many elements could be copied in the time that one takes to find its place.
const COST: usize = 16;

fn float_key(value: f64) -> u64 {
    // Adding zero turns -0 into 0, which it must tie with.
    match (value + 0.0).to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    }
}

/// A key for each element, in row-major order. An axis that only repeats its elements stays a view.
fn keys(x: &Array) -> Result<Array> {
    let distinct = x.layout.unbroadcast();
    let reader = Reader::new(x, &distinct);
    let keys = Array::build(DType::U64, &distinct.shape, |out: &mut [u64]| {
        split(out, 1, 1, |first, out| {
            for (start, out) in (first..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                if x.dtype.is_float() {
                    reader.load::<f64>(start, bytemuck::cast_slice_mut(out));
                    out.iter_mut().for_each(|key| *key = float_key(f64::from_bits(*key)));
                } else {
                    reader.load::<i64>(start, bytemuck::cast_slice_mut(out));
                    out.iter_mut().for_each(|key| *key ^= if x.dtype == DType::U64 { 0 } else { SIGN });
                }
            }
        });
    })?;
    Ok(keys.viewed(|layout| layout.broadcast(x.shape())))
}

/// The key at each column of one row.
fn row_of(keys: &Array, row: usize) -> impl Fn(usize) -> u64 {
    let (data, last) = (keys.data::<u64>(), keys.layout.rank() - 1);
    let (start, stride) =
        (keys.layout.offset_at(row * keys.shape()[last]), keys.layout.strides[last] as usize);
    move |column| data[start + column * stride]
}

pub(super) fn argsort(sort: ArgSort, x: &Array, shape: &[usize]) -> Result<Array> {
    let (keys, width, count) = (keys(x)?, x.shape()[shape.len() - 1], shape[shape.len() - 1]);
    let flip = if sort.descending { u64::MAX } else { 0 };
    Array::build(DType::I64, shape, |out: &mut [i64]| {
        split(out, count, width * COST, |first_row, out| {
            with_scratch(width, |entries: &mut [u128]| {
                for (row, out) in (first_row..).zip(out.chunks_mut(count)) {
                    // With its position below it no two keys tie, so the fast, unstable algorithms are stable.
                    let key = row_of(&keys, row);
                    for (column, entry) in entries.iter_mut().enumerate() {
                        *entry = u128::from(key(column) ^ flip) << 64 | column as u128;
                    }
                    if count < width {
                        entries.select_nth_unstable(count);
                    }
                    entries[..count].sort_unstable();
                    out.iter_mut().zip(&*entries).for_each(|(out, &entry)| *out = entry as i64);
                }
            })
        });
    })
}

pub(super) fn search(search: Search, sorted: &Array, values: &Array) -> Result<Array> {
    let last = sorted.layout.rank() - 1;
    let (length, width) = (sorted.shape()[last], values.shape()[last]);
    if length == 0 {
        return Array::uniform(&[0; 8], DType::I64, values.shape());
    }
    let (sorted, values) = (keys(sorted)?, keys(values)?);
    Array::build(DType::I64, values.shape(), |out: &mut [i64]| {
        split(out, width, width * COST, |first_row, out| {
            for (row, out) in (first_row..).zip(out.chunks_mut(width)) {
                let (sorted, values) = (row_of(&sorted, row), row_of(&values, row));
                for (column, out) in out.iter_mut().enumerate() {
                    let (value, mut low, mut high) = (values(column), 0, length);
                    while low < high {
                        let middle = low.midpoint(high);
                        let is_before =
                            sorted(middle) < value || (search.after_equals && sorted(middle) == value);
                        (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
                    }
                    *out = low as i64;
                }
            }
        });
    })
}
