//! Convolution and pooling. The kernels work channels-last, and results are views of that order, which
//! elementwise ops keep. So a network changes its layout only on the way in and out.

mod conv;
mod pool;
mod prepared;
mod trellis;

pub(crate) use prepared::Convolutions;
use tallow_kernels::window;

use super::dense_copy;
use super::elementwise::cast;
use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::per_axis::PerAxis;
use crate::primitive::spatial::{Slide, Spatial};
use crate::{DType, Result};

pub(super) fn run(spatial: &Spatial, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    if kernel.shape.contains(&0) {
        return Array::stale(kernel.dtype, kernel.shape);
    }
    let result = match spatial {
        Spatial::Conv(conv) => conv::run(conv, kernel, inputs),
        Spatial::Pool(pool) => pool::run(pool, kernel.shape, inputs),
        Spatial::Trellis(trellis) => trellis::run(*trellis, inputs),
    };
    cast(result?, kernel.dtype)
}

/// The kernels' form of 1 to 3 slides.
fn resolved(slides: &[Slide]) -> Result<[window::Slide; 3]> {
    let mut all = [window::Slide::UNIT; 3];
    for (resolved, &Slide { input, kernel, output, stride, dilation, padding }) in
        all[3 - slides.len()..].iter_mut().zip(slides)
    {
        let (input, kernel, output, padding) =
            (input.size()?, kernel.size()?, output.size()?, padding.get()? as isize);
        *resolved = window::Slide { input, kernel, output, stride, dilation, padding };
    }
    Ok(all)
}

fn channels_last_order(rank: usize) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(2..rank).chain([1])
}

/// A dense array with the channels, axis 1, moved to the end, in the precision that kernels work in.
fn channels_last(x: &Array) -> Result<Array> {
    let moved = x.clone().viewed(|layout| layout.select(channels_last_order(layout.rank())));
    dense_copy(cast(moved, x.dtype.widened())?)
}

/// An array of `shape`, which `fill` writes channels-last.
fn build_images<T: bytemuck::Pod>(
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&mut [T]),
) -> Result<Array> {
    let (rank, stored) = (shape.len(), channels_last_order(shape.len()).map(|axis| shape[axis]));
    let images = Array::build(dtype, &stored.collect::<PerAxis<_>>(), fill)?;
    Ok(images.viewed(|layout| layout.select([0, rank - 1].into_iter().chain(1..rank - 1))))
}

fn elements<T: bytemuck::Pod>(dense: &Array) -> &[T] {
    dense.as_dense().expect("the array was made dense")
}
