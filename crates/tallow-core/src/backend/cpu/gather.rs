//! Looking elements up by index.

use std::sync::Mutex;

use super::lanes::{BLOCK, Reader};
use super::split;
use crate::array::Array;
use crate::element::with_word;
use crate::primitive::Gather;
use crate::{Error, Result};

/// The error at the earliest position, so that which one is reported doesn't depend on timing.
#[derive(Default)]
struct FirstError(Mutex<Option<(usize, Error)>>);

impl FirstError {
    #[cold]
    fn report(&self, position: usize, error: Error) {
        if let Ok(mut first) = self.0.lock()
            && first.as_ref().is_none_or(|(earliest, _)| position < *earliest)
        {
            *first = Some((position, error));
        }
    }

    fn into_result(self) -> Result<()> {
        self.0.into_inner().ok().flatten().map_or(Ok(()), |(_, error)| Err(error))
    }
}

pub(super) fn gather(gather: Gather, x: &Array, indices: &Array) -> Result<Array> {
    let (axis, shape) = (gather.axis, indices.shape());
    let (size, stride) = (x.shape()[axis], x.layout.strides[axis]);

    // Trailing axes along which the index is constant and `x` is dense are copied as whole rows.
    let (mut outer, mut width) = (shape.len(), 1);
    while outer > axis + 1
        && (shape[outer - 1] == 1
            || (indices.layout.strides[outer - 1] == 0 && x.layout.strides[outer - 1] == width as isize))
    {
        outer -= 1;
        width *= shape[outer];
    }
    let row_indices = Reader::new(indices, &indices.layout.select(0..outer));
    let mut origins = x.layout.select(0..outer);
    (origins.shape[axis], origins.strides[axis]) = (shape[axis], 0);
    let origins = origins.merged();

    let first_error = FirstError::default();
    let result = with_word!(x.dtype, T => Array::build(x.dtype, shape, |out: &mut [T]| {
        split(out, width, width, |first_row, out| {
            let (data, mut scratch) = (x.data::<T>(), [0i64; BLOCK]);
            for (first_row, out) in (first_row..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * width)) {
                let block = row_indices.view(first_row, &mut scratch[..out.len() / width]);
                origins.for_each_run(first_row..first_row + block.len(), |done, run| {
                    for (row, origin) in (done..).zip(run.offsets()) {
                        let start = match gather.position(block[row].into(), size) {
                            Ok(position) => origin.wrapping_add_signed(position as isize * stride),
                            Err(error) => return first_error.report(first_row + row, error),
                        };
                        match width {
                            1 => out[row] = data[start],
                            _ => out[row * width..][..width].copy_from_slice(&data[start..][..width]),
                        }
                    }
                });
            }
        });
    }));
    first_error.into_result().and(result)
}
