//! Convolution and its transposes.

use tallow_kernels::conv;

use super::prepared::problem;
use super::{build_images, channels_last, channels_last_order, elements};
use crate::array::Array;
use crate::backend::cpu::dense_copy;
use crate::backend::cpu::elementwise::cast;
use crate::backend::cpu::matmul::{PerStage, Prepared, prepare};
use crate::backend::{Inputs, Kernel, Stage};
use crate::per_axis::PerAxis;
use crate::primitive::spatial::{Conv, Role};
use crate::{DType, Result};

/// The inputs are the primitive's, then one for each of the epilogue's additions.
pub(super) fn run(primitive: &Conv, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
    let (gives, shape, groups) = (primitive.gives, kernel.shape, primitive.groups.size()?);
    let own_inputs = inputs.len() - kernel.epilogue.iter().filter(|&&stage| stage == Stage::Add).count();
    let width = inputs[1].shape()[usize::from(gives == Role::Weight)] / groups;
    let problem = problem(primitive, inputs[0].shape()[0], width)?;
    let (a, b) = (channels_last(&inputs[0])?, channels_last(&inputs[1])?);
    let bias =
        inputs[..own_inputs].get(2).map(|bias| dense_copy(cast(bias.clone(), a.dtype)?)).transpose()?;
    if a.dtype == DType::F64 {
        return build_images(DType::F64, shape, |out| {
            in_double(&problem, gives, [&a, &b], bias.as_ref(), out)
        });
    }
    let (a, b, rank) = (elements(&a), elements(&b), shape.len());
    if gives == Role::Weight {
        assert!(kernel.epilogue.is_empty(), "only images take an epilogue");
        let stored: PerAxis<_> = shape[2..].iter().chain([&shape[1], &shape[0]]).copied().collect();
        let gradient = Array::build(DType::F32, &stored, |out| problem.weight_gradient(a, b, out))?;
        // In the weight's own order, so that an optimizer reads both straight through.
        return dense_copy(
            gradient.viewed(|layout| layout.select([rank - 1, rank - 2].into_iter().chain(0..rank - 2))),
        );
    }
    let moved = |addend: Array| addend.viewed(|layout| layout.select(channels_last_order(rank)));
    let mut stages = prepare(kernel.epilogue, || moved(inputs.remove(own_inputs)))?;
    stages.insert_many(0, bias.map(Prepared::Bias));
    build_images(DType::F32, shape, |out: &mut [f32]| {
        let epilogue: PerStage<_> = stages.iter().map(Prepared::whole).collect();
        match gives {
            Role::Output => problem.forward(a, b, &epilogue, out),
            _ => problem.transposed(a, b, &epilogue, out),
        }
    })
}

fn in_double(
    problem: &conv::Conv,
    gives: Role,
    operands: [&Array; 2],
    bias: Option<&Array>,
    out: &mut [f64],
) {
    let [a, b] = operands.map(elements);
    match gives {
        Role::Output => problem.forward_f64(a, b, out),
        Role::Input => problem.transposed_f64(a, b, out),
        Role::Weight => problem.weight_gradient_f64(a, b, out),
    }
    let biases = bias.map_or(&[][..], elements::<f64>).iter().cycle();
    out.iter_mut().zip(biases).for_each(|(out, bias)| *out += bias);
}
