//! Copying strided arrays into dense ones.

use bytemuck::Pod;
use tallow_kernels::with_scratch;

use super::split;
use crate::array::{Array, Layout};
use crate::element::with_word;
use crate::{DType, Result};

/// How many rows of a transposed matrix are copied together, so that each cache line read is used whole.
const BAND: usize = 16;

/// The array in row-major order: itself if it already is, or else a copy.
pub(crate) fn dense_copy(x: Array) -> Result<Array> {
    if x.layout.dense_range().is_some() { Ok(x) } else { copy(&x) }
}

/// The array in a row-major buffer that nothing else can see: itself if it already is, or else a copy.
pub(super) fn writable(x: Array) -> Result<Array> {
    if x.is_writable() { Ok(x) } else { copy(&x) }
}

/// The same bytes as another dtype. A buffer that others see isn't shared: it may be misaligned for the new
/// dtype, or hold a packed form of the old one.
pub(super) fn bitcast(x: Array, dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut x = writable(x)?;
    // Borrowing the elements for writing drops any packed form.
    x.elements_mut::<u8>();
    Ok(Array { layout: Layout::row_major(shape), dtype, ..x })
}

fn copy(x: &Array) -> Result<Array> {
    let layout = x.layout.merged();
    with_word!(x.dtype, T => Array::build(x.dtype, x.shape(), |out: &mut [T]| match layout.strides[..] {
        [.., 1, stride] if stride.unsigned_abs() >= BAND => copy_transposed(x.data(), &layout, out),
        _ => split(out, 1, 1, |start, out| copy_from(x.data(), &layout, start, out)),
    }))
}

/// Fills `out` with the elements from `start` on, in the row-major order of `layout`.
pub(super) fn copy_from<T: Pod>(data: &[T], layout: &Layout, start: usize, out: &mut [T]) {
    layout.for_each_run(start..start + out.len(), |done, run| {
        let out = &mut out[done..][..run.length];
        match run.stride {
            0 => out.fill(data[run.offset]),
            1 => out.copy_from_slice(&data[run.offset..][..run.length]),
            _ => out.iter_mut().zip(run.offsets()).for_each(|(out, offset)| *out = data[offset]),
        }
    });
}

/// Copies a batch of matrices whose columns, not rows, are dense.
fn copy_transposed<T: Pod + Send + Sync>(data: &[T], layout: &Layout, out: &mut [T]) {
    let last = layout.rank() - 1;
    let (rows, columns, stride) = (layout.shape[last - 1], layout.shape[last], layout.strides[last]);
    split(out, BAND * columns, BAND * columns, |first_band, mut out| {
        let mut row = first_band * BAND;
        while !out.is_empty() {
            let height = BAND.min(rows - row % rows).min(out.len() / columns);
            let (band, rest) = out.split_at_mut(height * columns);
            let corner = layout.offset_at(row * columns);
            for left in (0..columns).step_by(BAND) {
                for (down, out) in band.chunks_exact_mut(columns).enumerate() {
                    for (column, out) in (left..).zip(&mut out[left..columns.min(left + BAND)]) {
                        *out = data[(corner + down).wrapping_add_signed(column as isize * stride)];
                    }
                }
            }
            (row, out) = (row + height, rest);
        }
    });
}

/// Each input has a share of each row of the result, where a row is everything from `axis` on.
pub(super) fn concat(inputs: &mut [Array], axis: usize, shape: &[usize]) -> Result<Array> {
    with_scratch(inputs.len() + 1, |starts: &mut [usize]| {
        starts[0] = 0;
        for (index, input) in inputs.iter_mut().enumerate() {
            starts[index + 1] = starts[index] + input.shape()[axis..].iter().product::<usize>();
            input.layout = input.layout.merged();
        }
        let dtype = inputs[0].dtype;
        with_word!(dtype, T => Array::build(dtype, shape, |out: &mut [T]| join_rows(inputs, starts, out)))
    })
}

/// `starts` has the first column of each part, and then the width of a row.
fn join_rows<T: Pod + Send + Sync>(parts: &[Array], starts: &[usize], out: &mut [T]) {
    let (row_width, columns) =
        (starts[parts.len()], |part: usize| (starts[part], starts[part + 1] - starts[part]));
    if row_width < BAND * parts.len() {
        // Finding a part costs more than copying so few elements, so each fills its columns of many rows.
        return split(out, row_width, row_width, |first_row, out| {
            let rows = first_row..first_row + out.len() / row_width;
            for (index, part) in parts.iter().enumerate() {
                let (data, (mut row, width), mut column) = (part.data(), columns(index), 0);
                part.layout.for_each_run(rows.start * width..rows.end * width, |_, run| {
                    for offset in run.offsets() {
                        out[row + column] = data[offset];
                        (row, column) =
                            if column + 1 < width { (row, column + 1) } else { (row + row_width, 0) };
                    }
                });
            }
        });
    }
    split(out, 1, 1, |mut position, mut out| {
        while !out.is_empty() {
            let (row, column) = (position / row_width, position % row_width);
            let index = starts.partition_point(|&start| start <= column) - 1;
            let (part, (start, width)) = (&parts[index], columns(index));
            let (piece, rest) = out.split_at_mut(out.len().min(start + width - column));
            copy_from(part.data(), &part.layout, row * width + column - start, piece);
            (position, out) = (position + piece.len(), rest);
        }
    });
}
