//! Turning pairs of features.

use super::elementwise::cast;
use super::{dense_copy, split};
use crate::array::{Array, Layout};
use crate::backend::Inputs;
use crate::{DType, Result};

pub(super) fn rotate(inputs: &mut Inputs, interleaved: bool) -> Result<Array> {
    let last = inputs[0].layout.rank() - 1;
    let with_rows = |x: Array| {
        let x = cast(x, DType::F32)?;
        let x = if x.layout.strides[last] == 1 || x.shape()[last] == 1 { x } else { dense_copy(x)? };
        Ok::<_, crate::Error>((x.layout.select(0..last).merged(), x))
    };
    let [x, cos, sin] = [(); 3].map(|()| with_rows(inputs.remove(0)));
    let (x, cos, sin) = (x?, cos?, sin?);
    let depth = x.1.shape()[last];
    Array::build(DType::F32, x.1.shape(), |out| {
        split(out, depth, depth, |first, out| {
            for (index, out) in (first..).zip(out.chunks_exact_mut(depth)) {
                let angles = row(&cos, index, depth / 2).iter().zip(row(&sin, index, depth / 2));
                if interleaved {
                    let pairs = out.as_chunks_mut().0.iter_mut().zip(row(&x, index, depth).as_chunks().0);
                    pairs.zip(angles).for_each(|((out, &pair), angle)| *out = turned(pair, angle));
                } else {
                    let ((a, b), (out_a, out_b)) =
                        (row(&x, index, depth).split_at(depth / 2), out.split_at_mut(depth / 2));
                    for (((out_a, out_b), (&a, &b)), angle) in
                        out_a.iter_mut().zip(out_b).zip(a.iter().zip(b)).zip(angles)
                    {
                        [*out_a, *out_b] = turned([a, b], angle);
                    }
                }
            }
        });
    })
}

/// A row of an array, which comes with the layout of its rows' starts.
#[inline]
fn row((starts, x): &(Layout, Array), index: usize, len: usize) -> &[f32] {
    &x.data()[starts.offset_at(index)..][..len]
}

#[inline]
fn turned([a, b]: [f32; 2], (cos, sin): (&f32, &f32)) -> [f32; 2] {
    [a * cos - b * sin, a * sin + b * cos]
}
