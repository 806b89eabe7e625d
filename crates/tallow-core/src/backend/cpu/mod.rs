//! The tuned CPU back end: it turns strided arrays into the slices that `tallow_kernels` works on.

mod chain;
mod copy;
mod elementwise;
mod fused;
mod gather;
mod lanes;
mod matmul;
mod numerics;
mod quantized;
mod random;
mod reduce;
mod rotate;
mod scan;
mod scatter;
mod sort;
mod spatial;

use smallvec::smallvec;
use tallow_kernels::pool;

use super::reference::Reference;
use super::{Backend, Inputs, Kernel, Outputs, Stage};
use crate::array::Array;
use crate::group::link;
use crate::primitive::{Fused, Identity, Multi, Primitive, Source, View};
use crate::{DType, Result};
pub(crate) use chain::{Chain, Link};
pub(crate) use copy::dense_copy;
pub(crate) use elementwise::vector_binary;
pub(crate) use numerics::{factorise, transform};
pub(crate) use quantized::Siblings;
pub(crate) use spatial::Convolutions;

pub(super) struct Cpu;

impl Backend for Cpu {
    fn run(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
        let Kernel { primitive, shape, dtype, .. } = *kernel;
        if orders_u64(primitive, inputs) {
            return Reference.run(kernel, inputs);
        }
        match primitive {
            Primitive::Source(Source::Fill { element, .. }) => Array::uniform(element, dtype, shape),
            Primitive::Source(Source::Size(size)) => Array::uniform(&size.get()?.to_ne_bytes(), dtype, shape),
            Primitive::Source(Source::Iota(_)) => Array::build(dtype, shape, |out: &mut [i64]| {
                out.iter_mut().zip(0..).for_each(|(out, i)| *out = i)
            }),
            Primitive::Identity(identity) => run_identity(*identity, inputs.remove(0)),
            Primitive::Unary(function) => elementwise::unary(*function, inputs),
            Primitive::Cast(_) => elementwise::cast(inputs.remove(0), dtype),
            Primitive::Binary(function) => elementwise::binary(*function, inputs, dtype),
            Primitive::Select(_) => elementwise::select(inputs),
            Primitive::Reduce(reduce) => reduce::reduce(reduce, &inputs[0], shape),
            Primitive::Scan(scan) => scan::scan(*scan, &inputs[0]),
            Primitive::ArgSort(sort) => sort::argsort(*sort, &inputs[0], shape),
            Primitive::Search(search) => sort::search(*search, &inputs[0], &inputs[1]),
            Primitive::RandomBits(bits) => random::random_bits(*bits, kernel, inputs),
            Primitive::Bitcast(_) => copy::bitcast(inputs.remove(0), dtype, shape),
            Primitive::View(view) => run_view(view, inputs.remove(0), shape),
            Primitive::Concat(concat) => copy::concat(inputs, concat.axis, shape),
            Primitive::Gather(gather) => gather::gather(*gather, &inputs[0], &inputs[1]),
            Primitive::SliceUpdate(update) => scatter::slice_update(update, inputs),
            Primitive::Scatter(scatter) => scatter::scatter(*scatter, inputs),
            Primitive::Matmul(_) => matmul::matmul(inputs, kernel.epilogue, shape),
            Primitive::Quantized(quantized) => quantized::run(*quantized, kernel, inputs),
            Primitive::Spatial(spatial) => spatial::run(spatial, kernel, inputs),
            Primitive::Collective(collective) => link::run(collective, inputs.remove(0), shape),
            Primitive::Fused(fused) => fused::run(fused, inputs),
        }
    }

    fn run_several(&self, primitive: &Multi, inputs: &mut Inputs) -> Option<Result<Outputs>> {
        match primitive {
            Multi::Backward(backward) => fused::backward(backward, inputs),
            Multi::Fft(fft) => Some(transform(*fft, inputs.remove(0)).map(|result| smallvec![result])),
            Multi::Linalg(linalg) => Some(factorise(*linalg, inputs)),
            _ => None,
        }
    }

    fn has_kernel(&self, _: &Fused, dtype: DType) -> bool {
        dtype.widened() == DType::F32
    }

    fn has_epilogue(&self, stage: Stage, dtype: DType) -> bool {
        // A half type is rounded between the stages, which an epilogue would skip.
        dtype == DType::F32
            && match stage {
                Stage::Add => true,
                Stage::Apply(function) => elementwise::vector_unary(function).is_some(),
            }
    }
}

/// Whether the result depends on the size of a `u64`, which the signed lanes of this back end get wrong.
#[inline]
fn orders_u64(primitive: &Primitive, inputs: &[Array]) -> bool {
    use crate::primitive::Binary::{Add, And, Eq, Max, Min, Mul, Ne, Or, Shl, Sub, Xor};

    inputs.iter().any(|input| input.dtype == DType::U64)
        && match primitive {
            Primitive::Binary(function) => {
                !matches!(function, Add | Sub | Mul | Eq | Ne | And | Or | Xor | Shl)
            }
            Primitive::Cast(cast) => cast.0.is_float(),
            Primitive::Scan(scan) => matches!(scan.operator(), Some(Max | Min)),
            Primitive::Scatter(scatter) if matches!(scatter.combine, Some(Max | Min)) => true,
            Primitive::Gather(_) | Primitive::Scatter(_) => inputs[1].dtype == DType::U64,
            Primitive::Unary(_) | Primitive::Reduce(_) => true,
            _ => false,
        }
}

fn run_identity(identity: Identity, x: Array) -> Result<Array> {
    match identity {
        Identity::Alias | Identity::StopGradient | Identity::Barrier => Ok(x),
        Identity::Transfer(_) => x.on_host(),
        Identity::Contiguous => dense_copy(x),
        Identity::Weight => {
            x.buffer.mark_as_weight();
            Ok(x)
        }
    }
}

fn run_view(view: &View, x: Array, shape: &[usize]) -> Result<Array> {
    match x.layout.under(view, shape) {
        Some(layout) => Ok(Array { layout, ..x }),
        None => {
            Ok(dense_copy(x)?.viewed(|dense| dense.reshape(shape).expect("a dense layout takes any shape")))
        }
    }
}

/// About as many elements as take longer to touch than a worker takes to wake.
const TASK_ELEMENTS: usize = 16 << 10;

/// Runs `task` on pieces of `out` that hold whole `unit`s, on the pool if there are several.
///
/// `cost` is how many elements are touched to make one unit. `task` also gets its first unit's index.
#[inline]
fn split<T: Send>(out: &mut [T], unit: usize, cost: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let piece = unit * (TASK_ELEMENTS / cost.max(1)).max(1);
    if out.len() <= 2 * piece && cost < TASK_ELEMENTS {
        return task(0, out);
    }
    pool::for_each_chunk(out, piece, |start, piece| task(start / unit, piece));
}
