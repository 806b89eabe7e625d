//! Every row's derivatives against finite differences, to second order.

use tallow::{DType, Device, Tensor, jvp, vjp};

use super::Case;
use super::checks::for_each_case;
use crate::support::difference;
use crate::support::samples::Sampler;

pub type Function<'a> = dyn Fn(&[Tensor]) -> Vec<Tensor> + 'a;

const STEP: f64 = 1e-6;

pub fn varies(tensor: &Tensor) -> bool {
    tensor.dtype().is_float()
}

fn floats_as(tensors: &[Tensor], dtype: DType) -> Vec<Tensor> {
    tensors.iter().map(|tensor| if varies(tensor) { tensor.cast(dtype) } else { tensor.clone() }).collect()
}

/// Random values like each tensor that varies, and absent ones for the rest.
fn directions(like: &[Tensor], seed: u64) -> Vec<Tensor> {
    let mut sampler = Sampler::new(seed);
    let mut direction = |like: &Tensor| {
        let values = (0..like.count().size().unwrap()).map(|_| sampler.0.f64() * 2.0 - 1.0).collect();
        Tensor::from_vec(values, like.all_dims()).cast(like.dtype())
    };
    like.iter().map(|like| if varies(like) { direction(like) } else { Tensor::absent() }).collect()
}

fn present(tensors: Vec<Tensor>) -> Vec<Tensor> {
    tensors.into_iter().filter(|tensor| !tensor.is_absent()).collect()
}

fn forward(function: &Function, inputs: &[Tensor]) -> Vec<Tensor> {
    jvp(|inputs| function(inputs), &inputs.to_vec(), &directions(inputs, 1)).1
}

/// The inputs' cotangents for fixed cotangents of the outputs.
pub fn backward(function: &Function, inputs: &[Tensor]) -> Vec<Tensor> {
    let (outputs, pullback) = vjp(|inputs| function(inputs), &inputs.to_vec());
    pullback.call(&directions(&outputs, 2))
}

fn dot(a: &[Tensor], b: &[Tensor]) -> Tensor {
    let terms = a.iter().zip(b).filter(|(a, b)| !a.is_absent() && !b.is_absent());
    terms.fold(Tensor::new(0.0), |sum, (a, b)| sum + (a * b).sum(..))
}

/// Checks forward mode against a central difference, and reverse mode against forward mode.
fn first_order(function: &Function, inputs: &[Tensor], label: &str) -> Vec<String> {
    let along = directions(inputs, 1);
    let moved = |step: f64| {
        let moved = inputs
            .iter()
            .zip(&along)
            .map(|(x, direction)| if varies(x) { x + direction * step } else { x.clone() });
        function(&moved.collect::<Vec<_>>())
    };
    let (ahead, behind, tangents) = (moved(STEP), moved(-STEP), forward(function, inputs));
    let mut problems = Vec::new();
    for ((ahead, behind), tangent) in
        ahead.iter().zip(&behind).zip(&tangents).filter(|((ahead, _), _)| varies(ahead))
    {
        let problem = difference(tangent, &((ahead - behind) / (2.0 * STEP)), 1e-6, 1.0);
        problems.extend(problem.map(|problem| format!("jvp{label}: {problem}")));
    }
    let problem = difference(
        &dot(&backward(function, inputs), &along),
        &dot(&tangents, &directions(&ahead, 2)),
        1e-9,
        1.0,
    );
    problems.extend(problem.map(|problem| format!("vjp{label}: {problem}")));
    problems
}

fn for_each_smooth_case(check: impl Fn(&Case, &[Tensor]) -> Vec<String>) {
    for_each_case(|case| match case.smooth && case.inputs.iter().any(varies) {
        true => check(case, &floats_as(&case.inputs, DType::F64)),
        false => Vec::new(),
    });
}

#[test]
fn derivatives_match_finite_differences_to_second_order() {
    for_each_smooth_case(|Case { function, .. }, inputs| {
        [
            first_order(function, inputs, ""),
            first_order(&|inputs| present(forward(function, inputs)), inputs, " of jvp"),
            first_order(&|inputs| present(backward(function, inputs)), inputs, " of vjp"),
        ]
        .concat()
    });
}

#[test]
fn derivatives_hold_for_each_input_alone() {
    for_each_smooth_case(|case, inputs| {
        let alone = |which: usize| {
            let function =
                |one: &[Tensor]| (case.function)(&[&inputs[..which], one, &inputs[which + 1..]].concat());
            first_order(&function, &inputs[which..=which], &format!(" of input {which}"))
        };
        (0..inputs.len())
            .filter(|&which| inputs.len() > 1 && varies(&inputs[which]))
            .flat_map(alone)
            .collect()
    });
}

/// The tuned backward kernels only run in single precision, which finite differences are too coarse for.
#[test]
fn single_precision_gradients_match_double_precision_ones() {
    for_each_smooth_case(|case, inputs| {
        let on_reference: Vec<_> = inputs.iter().map(|input| input.to_device(Device::Reference)).collect();
        let expected = floats_as(&present(backward(&case.function, &on_reference)), DType::F32);
        let actual = present(backward(&case.function, &floats_as(inputs, DType::F32)));
        actual
            .iter()
            .zip(&expected)
            .filter_map(|(actual, expected)| difference(actual, expected, 1e-4, 1.0))
            .collect()
    });
}
