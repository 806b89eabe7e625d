//! Elementwise ops so small that computing them costs less than remembering them would.

use tallow_kernels::map;

use crate::array::Array;
use crate::backend::{Inputs, Kernel, vector_binary};
use crate::graph::kernel_span;
use crate::primitive::{self, Primitive, Source};
use crate::shape::Spec;
use crate::tensor::Call;
use crate::{DType, Device, Tensor, layer};

/// A pending node costs about half a microsecond to make, order and run, which is several times what a kernel
/// takes for this many elements. No fusion could win that back.
const MOST_ELEMENTS: i64 = 256;

/// The result now, if it is that cheap and its inputs, which no transform is tracing, are already computed.
#[inline]
pub(crate) fn compute_now(primitive: &Primitive, spec: &Spec, inputs: &[&Tensor]) -> Option<Array> {
    use Primitive::{Binary, Cast, Select, Unary};

    let is_ready = |input: &&Tensor| input.0.is_settled() && input.device() == Device::Cpu;
    let is_elementwise = matches!(
        primitive,
        Unary(_) | Binary(_) | Select(_) | Cast(_) | Primitive::Source(Source::Fill { .. })
    );
    if !is_elementwise || !inputs.iter().all(is_ready) {
        return None;
    }
    // Reading a named size would tie its trace to one value.
    let count = spec.shape.iter().try_fold(1, |count, size| Some(count * size.literal()?))?;
    let shape = (count <= MOST_ELEMENTS).then(|| spec.shape.sizes())?.ok()?;
    let _span = kernel_span(primitive.name(), layer::current().as_ref());
    if let (&Binary(function), &[a, b], DType::F32) = (primitive, inputs, spec.dtype)
        && let Some(result) = of_lent_floats(function, [a, b], &shape)
    {
        return Some(result);
    }
    let mut arrays = Inputs::new();
    for input in inputs {
        arrays.push(input.0.computed_array()?);
    }
    Device::Cpu
        .backend()
        .run(
            &Kernel { primitive, epilogue: &[], shape: &shape, dtype: spec.dtype, call: Call::current() },
            &mut arrays,
        )
        .ok()
}

/// Arithmetic on inputs that are read where they lie, since sharing them costs more than the arithmetic.
#[inline]
fn of_lent_floats(function: primitive::Binary, [a, b]: [&Tensor; 2], shape: &[usize]) -> Option<Array> {
    let (function, mut outcome) = (vector_binary(function)?, None);
    let compute = |out: &mut [f32]| {
        a.0.with_array(|a| a.as_dense().map(|a| out.copy_from_slice(a)))?;
        b.0.with_array(|b| {
            let splat = || b.layout.is_uniform().then(|| map::Source::Splat(b.data()[b.layout.offset]));
            let b = b.as_dense().map(map::Source::Slice).or_else(splat)?;
            map::binary(function, map::Source::Output, b, out);
            Some(())
        })
    };
    let result = Array::build(DType::F32, shape, |out| outcome = compute(out));
    outcome.and(result.ok())
}
