//! Every row's derivatives against finite differences, to second order.

use tallow::{DType, Device, Tensor, jvp, vjp};

use super::Case;
use super::checks::for_each_case;
use crate::support::difference;
use crate::support::samples::Sampler;

pub type Function<'a> = dyn Fn(&[Tensor]) -> Vec<Tensor> + 'a;

/// The step of a finite difference, and the errors allowed of it and between the two modes.
#[derive(Clone, Copy)]
struct Precision {
    step: f64,
    forward: f64,
    reverse: f64,
}

const DOUBLE: Precision = Precision { step: 1e-6, forward: 1e-6, reverse: 1e-9 };
/// For cases with complex numbers, which exist only in single precision.
const SINGLE: Precision = Precision { step: 2e-3, forward: 5e-3, reverse: 1e-4 };

pub fn varies(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() || tensor.dtype().is_complex()
}

fn floats_as(tensors: &[Tensor], dtype: DType) -> Vec<Tensor> {
    tensors
        .iter()
        .map(|tensor| if tensor.dtype().is_float() { tensor.cast(dtype) } else { tensor.clone() })
        .collect()
}

/// Random values like each tensor that varies, and absent ones for the rest.
fn directions(like: &[Tensor], seed: u64) -> Vec<Tensor> {
    let mut sampler = Sampler::new(seed);
    let mut direction = |like: &Tensor| {
        let mut part = || {
            let values = (0..like.count().size().unwrap()).map(|_| sampler.0.f64() * 2.0 - 1.0).collect();
            Tensor::from_vec(values, like.all_dims())
        };
        if like.dtype().is_complex() { Tensor::complex(&part(), &part()) } else { part().cast(like.dtype()) }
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

/// The inner product of complex numbers as pairs of real ones, which fixes the gradient's convention.
fn dot(a: &[Tensor], b: &[Tensor]) -> Tensor {
    let terms = a.iter().zip(b).filter(|(a, b)| !a.is_absent() && !b.is_absent());
    terms.fold(Tensor::new(0.0), |sum, (a, b)| sum + (a * b.conj()).real().sum(..))
}

/// Checks forward mode against a central difference, and reverse mode against forward mode.
fn first_order(function: &Function, inputs: &[Tensor], precision: Precision, label: &str) -> Vec<String> {
    let along = directions(inputs, 1);
    let moved = |step: f64| {
        let moved = inputs
            .iter()
            .zip(&along)
            .map(|(x, direction)| if varies(x) { x + direction * step } else { x.clone() });
        function(&moved.collect::<Vec<_>>())
    };
    let (ahead, behind, tangents) =
        (moved(precision.step), moved(-precision.step), forward(function, inputs));
    let mut problems = Vec::new();
    for ((ahead, behind), tangent) in
        ahead.iter().zip(&behind).zip(&tangents).filter(|((ahead, _), _)| varies(ahead))
    {
        let problem =
            difference(tangent, &((ahead - behind) / (2.0 * precision.step)), precision.forward, 1.0);
        problems.extend(problem.map(|problem| format!("jvp{label}: {problem}")));
    }
    let problem = difference(
        &dot(&backward(function, inputs), &along),
        &dot(&tangents, &directions(&ahead, 2)),
        precision.reverse,
        1.0,
    );
    problems.extend(problem.map(|problem| format!("vjp{label}: {problem}")));
    problems
}

fn for_each_smooth_case(check: impl Fn(&Case, &[Tensor], Precision) -> Vec<String>) {
    for_each_case(|case| match case.smooth && case.inputs.iter().any(varies) {
        true if case.inputs.iter().chain(&case.outputs).any(|tensor| tensor.dtype().is_complex()) => {
            check(case, &case.inputs, SINGLE)
        }
        true => check(case, &floats_as(&case.inputs, DType::F64), DOUBLE),
        false => Vec::new(),
    });
}

#[test]
fn derivatives_match_finite_differences_to_second_order() {
    for_each_smooth_case(|Case { function, .. }, inputs, precision| {
        [
            first_order(function, inputs, precision, ""),
            first_order(&|inputs| present(forward(function, inputs)), inputs, precision, " of jvp"),
            first_order(&|inputs| present(backward(function, inputs)), inputs, precision, " of vjp"),
        ]
        .concat()
    });
}

#[test]
fn derivatives_hold_for_each_input_alone() {
    for_each_smooth_case(|case, inputs, precision| {
        let alone = |which: usize| {
            let function =
                |one: &[Tensor]| (case.function)(&[&inputs[..which], one, &inputs[which + 1..]].concat());
            first_order(&function, &inputs[which..=which], precision, &format!(" of input {which}"))
        };
        (0..inputs.len())
            .filter(|&which| inputs.len() > 1 && varies(&inputs[which]))
            .flat_map(alone)
            .collect()
    });
}

/// The tuned backward kernels only run in single precision, which finite differences are too coarse for.
#[test]
pub fn single_precision_gradients_match_double_precision_ones() {
    for_each_smooth_case(|case, inputs, _| {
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
