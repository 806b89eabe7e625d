//! Writing into part of an array, in place when nothing else can see it.

use bytemuck::Pod;

use super::copy::{copy_from, writable};
use super::dense_copy;
use super::elementwise::cast;
use super::gather::Rows;
use super::lanes::{BLOCK, Reader, with_lane};
use crate::array::Array;
use crate::backend::Inputs;
use crate::element::with_word;
use crate::primitive::{Binary, Scatter, SliceUpdate};
use crate::{Element, Result};

pub(super) fn slice_update(update: &SliceUpdate, inputs: &mut Inputs) -> Result<Array> {
    let (mut result, values) = (writable(inputs.remove(0))?, &inputs[0]);
    let start = update.start.get()?.max(0) as usize;
    let target = result.layout.slice(update.axis, start, values.shape()[update.axis], update.step).merged();
    let source = values.layout.merged();
    with_word!(values.dtype, T => {
        let (out, data) = (result.elements_mut::<T>(), values.data::<T>());
        target.for_each_run(0..values.count(), |done, run| match run.stride {
            1 => copy_from(data, &source, done, &mut out[run.offset..][..run.length]),
            _ => (done..).zip(run.offsets()).for_each(|(position, at)| out[at] = data[source.offset_at(position)]),
        });
    });
    Ok(result)
}

pub(super) fn scatter(scatter: Scatter, inputs: &mut Inputs) -> Result<Array> {
    let (base, indices, values) = (inputs.remove(0), inputs.remove(0), inputs.remove(0));
    let dtype = base.dtype;
    let Some(function) = scatter.combine else {
        return with_word!(dtype, T => write_rows(scatter, base, &indices, values, <[T]>::copy_from_slice));
    };
    // Half types add up in `f32`.
    let sums = with_lane!(dtype, L => {
        let combine = |totals: &mut [L], values: &[L]| L::combine(function, totals, values);
        write_rows(scatter, cast(base, L::DTYPE)?, &indices, cast(values, L::DTYPE)?, combine)?
    });
    cast(sums, dtype)
}

/// Goes through the updates in order on one thread, so that repeated indices give the same result every time.
fn write_rows<T: Pod>(
    scatter: Scatter,
    base: Array,
    indices: &Array,
    values: Array,
    write: impl Fn(&mut [T], &[T]),
) -> Result<Array> {
    let (mut result, values) = (writable(base)?, dense_copy(values)?);
    let rows = Rows::new(scatter.gather(), &result.layout, &indices.layout);
    let reader = Reader::new(indices, &rows.indices);
    let (out, values, mut scratch) =
        (result.elements_mut::<T>(), values.as_dense::<T>().unwrap_or_default(), [0; BLOCK]);
    for (first_row, values) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK * rows.width.max(1))) {
        let block = reader.view(first_row, &mut scratch[..values.len() / rows.width]);
        let write_row = |row: usize, start: usize| {
            write(&mut out[start..][..rows.width], &values[row * rows.width..][..rows.width])
        };
        rows.for_each_start(first_row, block, write_row)?;
    }
    Ok(result)
}

trait Combine: Sized {
    fn combine(function: Binary, totals: &mut [Self], values: &[Self]);
}

macro_rules! combine {
    ($($lane:ty: $add:expr, $any:expr;)*) => {$(
        impl Combine for $lane {
            #[inline]
            fn combine(function: Binary, totals: &mut [Self], values: &[Self]) {
                let pairs = totals.iter_mut().zip(values);
                match function {
                    Binary::Add => pairs.for_each(|(total, &value)| *total = $add(*total, value)),
                    _ => pairs.for_each(|(total, &value)| *total = $any(function, (*total).into(), value.into()) as Self),
                }
            }
        }
    )*};
}

combine! {
    f32: std::ops::Add::add, Binary::on_floats;
    f64: std::ops::Add::add, Binary::on_floats;
    i64: i64::wrapping_add, Binary::on_ints;
}
