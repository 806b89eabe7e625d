//! Elementwise ops so small that computing them costs less than remembering them would.

use crate::array::Array;
use crate::backend::{Inputs, Kernel};
use crate::graph::kernel_span;
use crate::primitive::{Primitive, Source};
use crate::shape::Spec;
use crate::{Device, Tensor, layer};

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
    let mut arrays = Inputs::new();
    for input in inputs {
        arrays.push(input.0.computed_array()?);
    }
    let _span = kernel_span(primitive.name(), layer::current().as_ref());
    Device::Cpu
        .backend()
        .run(&Kernel { primitive, epilogue: &[], shape: &shape, dtype: spec.dtype }, &mut arrays)
        .ok()
}
