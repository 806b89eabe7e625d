//! Looking elements up by index.

use std::sync::Mutex;

use super::lanes::{BLOCK, Reader};
use super::split;
use crate::array::{Array, Layout};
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

/// Indexing seen as one index for each row, where a row is as many trailing elements as share an index
/// and lie side by side.
pub(super) struct Rows {
    gather: Gather,
    pub width: usize,
    /// A view of the indices with one for each row.
    pub indices: Layout,
    /// Where each row would start if its index were 0.
    origins: Layout,
    size: usize,
    stride: isize,
}

impl Rows {
    pub fn new(gather: Gather, indexed: &Layout, indices: &Layout) -> Rows {
        let (axis, shape) = (gather.axis, &indices.shape);
        let (mut outer, mut width) = (shape.len(), 1);
        while outer > axis + 1
            && (shape[outer - 1] == 1
                || (indices.strides[outer - 1] == 0 && indexed.strides[outer - 1] == width as isize))
        {
            outer -= 1;
            width *= shape[outer];
        }
        let mut origins = indexed.select(0..outer);
        (origins.shape[axis], origins.strides[axis]) = (shape[axis], 0);
        let (size, stride) = (indexed.shape[axis], indexed.strides[axis]);
        Rows { gather, width, indices: indices.select(0..outer), origins: origins.merged(), size, stride }
    }

    /// Visits each row of a block of indices with its offset in the indexed array, up to the first bad index.
    #[inline]
    pub fn for_each_start(
        &self,
        first_row: usize,
        block: &[i64],
        mut visit: impl FnMut(usize, usize),
    ) -> Result<()> {
        let mut outcome = Ok(());
        self.origins.for_each_run(first_row..first_row + block.len(), |done, run| {
            if outcome.is_ok() {
                outcome = (done..).zip(run.offsets()).try_for_each(|(row, origin)| {
                    let position = self.gather.position(block[row].into(), self.size)?;
                    visit(row, origin.wrapping_add_signed(position as isize * self.stride));
                    Ok(())
                });
            }
        });
        outcome
    }
}

pub(super) fn gather(gather: Gather, x: &Array, indices: &Array) -> Result<Array> {
    let rows = Rows::new(gather, &x.layout, &indices.layout);
    let (reader, width, first_error) =
        (Reader::new(indices, &rows.indices), rows.width, FirstError::default());
    let result = with_word!(x.dtype, T => Array::build(x.dtype, indices.shape(), |out: &mut [T]| {
        split(out, width, width, |first_row, out| {
            let (data, mut scratch) = (x.data::<T>(), [0; BLOCK]);
            for (first_row, out) in (first_row..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * width)) {
                let block = reader.view(first_row, &mut scratch[..out.len() / width]);
                let outcome = rows.for_each_start(first_row, block, |row, start| match width {
                    1 => out[row] = data[start],
                    _ => out[row * width..][..width].copy_from_slice(&data[start..][..width]),
                });
                if let Err(error) = outcome {
                    return first_error.report(first_row, error);
                }
            }
        });
    }));
    first_error.into_result().and(result)
}
