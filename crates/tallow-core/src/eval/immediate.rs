//! Elementwise ops so small that computing them costs less than remembering them would.

use tallow_kernels::map;

use crate::array::Array;
use crate::backend::{Inputs, Kernel, vector_binary};
use crate::graph::kernel_span;
use crate::ops::Term;
use crate::per_axis::PerAxis;
use crate::primitive::{Binary, Primitive, Rules, Source};
use crate::shape::Spec;
use crate::tensor::Call;
use crate::{DType, Device, Element, Tensor, layer};

/// A pending node costs about half a microsecond to make, order and run, which is several times what a kernel
/// takes for this many elements. No fusion could win that back.
const MOST_ELEMENTS: i64 = 256;

/// The result now, if it is that cheap and its inputs, which no transform is tracing, are already computed.
#[inline]
pub(crate) fn compute_now(primitive: &Primitive, spec: &Spec, inputs: &[&Tensor]) -> Option<Array> {
    use Primitive::{Binary, Cast, Select, Unary};

    let is_elementwise = matches!(
        primitive,
        Unary(_) | Binary(_) | Select(_) | Cast(_) | Primitive::Source(Source::Fill { .. })
    );
    if !is_elementwise || !inputs.iter().copied().all(is_ready) {
        return None;
    }
    let (shape, mut arrays) = (small_shape(spec)?, Inputs::new());
    for input in inputs {
        arrays.push(input.0.computed_array()?);
    }
    let _span = kernel_span(primitive.name(), layer::current().as_ref());
    let kernel = Kernel { primitive, epilogue: &[], shape: &shape, dtype: spec.dtype, call: Call::current() };
    Device::Cpu.backend().run(&kernel, &mut arrays).ok()
}

/// The same for `f32` arithmetic on tensors of one shape and plain numbers, which is most small ops.
///
/// Such operands need no promotion, no broadcasting and no node for a number, which would take most of the time.
#[inline]
pub(crate) fn arithmetic_now(function: Binary, a: Term, b: Term) -> Option<Tensor> {
    let ((Term::Tensor(example), _) | (_, Term::Tensor(example))) = (a, b) else { return None };
    let spec = example.0.spec.as_ref().ok().filter(|spec| spec.dtype == DType::F32)?;
    let suits = |term| match term {
        Term::Tensor(x) => is_ready(x) && x.0.traces.is_empty() && x.0.spec.as_ref().ok() == Some(spec),
        Term::Number(_, dtype) => !dtype.is_complex(),
        Term::Size(_) => false,
    };
    let kernel = vector_binary(function).filter(|_| suits(a) && suits(b))?;
    let mut result = Array::stale(DType::F32, &small_shape(spec)?).ok()?;
    let out = result.elements_mut();
    // One at a time, since lending may lock a node.
    lend(a, |a| match a {
        map::Source::Slice(elements) => out.copy_from_slice(elements),
        map::Source::Splat(number) => out.fill(number),
        map::Source::Output => {}
    })?;
    lend(b, |b| {
        let _span = kernel_span(function.name(), layer::current().as_ref());
        map::binary(kernel, map::Source::Output, b, out);
    })?;
    Some(Tensor::computed_as(spec.clone(), result))
}

#[inline]
fn is_ready(input: &Tensor) -> bool {
    input.0.is_settled() && input.device() == Device::Cpu
}

#[inline(always)]
fn small_shape(spec: &Spec) -> Option<PerAxis<usize>> {
    if spec.shape.literal_count()? <= MOST_ELEMENTS { spec.shape.sizes().ok() } else { None }
}

/// Shows `read` an operand where it lies, if a vector kernel can take it so.
#[inline]
fn lend<R>(term: Term, read: impl FnOnce(map::Source) -> R) -> Option<R> {
    match term {
        Term::Tensor(x) => x.0.with_array(|x| x.as_source().map(read)),
        Term::Number(number, _) => Some(read(map::Source::Splat(f32::from_scalar(number)))),
        Term::Size(_) => None,
    }
}
