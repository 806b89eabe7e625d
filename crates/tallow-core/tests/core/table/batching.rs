//! Every row under `vmap` against a loop.

use tallow::{DType, Tensor, vmap};

use super::checks::{differences, for_each_case};
use super::derivatives::{Function, backward, varies};

/// Three examples that are valid wherever `input` is.
fn examples(input: &Tensor) -> [Tensor; 3] {
    if varies(input) {
        [input.clone(), input * 0.9375, input * 0.875]
    } else if input.dtype() == DType::U8 && input.rank() == 2 {
        // A row may be quantized blocks, whose scales would be wild if it were reversed.
        [input.clone(), input.flip(0), input.clone()]
    } else {
        [input.clone(), input.flip(..), input.clone()]
    }
}

/// Maps each input alone and all together, with the batch on every axis in turn.
fn check(function: &Function, inputs: &[Tensor]) -> Vec<String> {
    let choices = (0..inputs.len()).map(Some).chain((inputs.len() > 1).then_some(None));
    let mut problems = Vec::new();
    for only in choices {
        let is_mapped = |which: usize| only.is_none_or(|only| only == which);
        let example = |index: usize| {
            let pick = |(which, input)| examples(input)[if is_mapped(which) { index } else { 0 }].clone();
            function(&inputs.iter().enumerate().map(pick).collect::<Vec<_>>())
        };
        let looped = [0, 1, 2].map(example);
        let stacked = |output: usize| Tensor::stack(&looped.each_ref().map(|outputs| &outputs[output]), -1);
        let expected: Vec<_> = (0..looped[0].len()).map(stacked).collect();
        for place in 0..=inputs[only.unwrap_or(0)].rank() {
            let axes: Vec<_> = (0..inputs.len())
                .map(|which| is_mapped(which).then(|| place.min(inputs[which].rank()) as i32))
                .collect();
            let batch = |(input, axis): (&Tensor, &Option<i32>)| {
                axis.map_or(input.clone(), |axis| Tensor::stack(&examples(input), axis))
            };
            let batched: Vec<_> = inputs.iter().zip(&axes).map(batch).collect();
            let actual = vmap(|inputs| function(inputs), &batched, axes.clone(), -1);
            problems.extend(
                differences(&actual, &expected)
                    .into_iter()
                    .map(|problem| format!("axes {axes:?}: {problem}")),
            );
        }
    }
    problems
}

#[test]
pub fn vmap_matches_a_loop() {
    for_each_case(|case| check(&case.function, &case.inputs));
}

#[test]
fn vmap_and_gradients_commute() {
    for_each_case(|case| {
        if !case.smooth || !case.inputs.iter().any(varies) {
            return Vec::new();
        }
        let gradients = |function: &Function, inputs: &[Tensor]| {
            backward(function, inputs)
                .into_iter()
                .filter(|gradient| !gradient.is_absent())
                .collect::<Vec<_>>()
        };
        let mut problems = check(&|inputs| gradients(&case.function, inputs), &case.inputs);
        // The gradient of a map over the first input, where the others get the sum of their examples' gradients.
        let inputs = [&[Tensor::stack(&examples(&case.inputs[0]), 0)], &case.inputs[1..]].concat();
        let one = |first: &Tensor, all: &[Tensor]| {
            (case.function)(&[std::slice::from_ref(first), &all[1..]].concat())
        };
        let mapped = |all: &[Tensor]| vmap(|first| one(first, all), &all[0], 0, 0);
        let looped = |all: &[Tensor]| {
            let each = [0, 1, 2].map(|index| one(&all[0].get(0, index), all));
            (0..each[0].len())
                .map(|output| Tensor::stack(&each.each_ref().map(|outputs| &outputs[output]), 0))
                .collect()
        };
        problems.extend(differences(&gradients(&mapped, &inputs), &gradients(&looped, &inputs)));
        problems
    });
}
