//! Every row compiled, and compiled shapeless.

use std::collections::BTreeSet;

use tallow::{Compiled, Tensor, compile, eval};

use super::checks::{differences, for_each_case};
use super::derivatives::{backward, varies};

type Function<'f> = Compiled<'f, Vec<Tensor>, Vec<Tensor>>;

fn check(compiled: &Function, inputs: &[Tensor], expected: &[Tensor]) -> Vec<String> {
    match (compiled.call(inputs.to_vec()), eval(expected)) {
        (Ok(actual), Ok(())) => differences(&actual, expected),
        (Err(_), Err(_)) => Vec::new(),
        (actual, plain) => vec![format!("compiled it gives {actual:?}, and plain {plain:?}")],
    }
}

#[test]
pub fn compiled_values_and_gradients_match() {
    for_each_case(|case| {
        let mut problems =
            check(&compile(|inputs: Vec<_>| (case.function)(&inputs)), &case.inputs, &case.outputs);
        if case.smooth && case.inputs.iter().any(varies) {
            let gradients = |inputs: Vec<_>| {
                backward(&case.function, &inputs)
                    .into_iter()
                    .filter(|gradient| !gradient.is_absent())
                    .collect::<Vec<_>>()
            };
            problems.extend(check(&compile(gradients), &case.inputs, &gradients(case.inputs.clone())));
        }
        problems
    });
}

/// All axes of one size share a name. After the fixture's own sizes, each name is tried one larger.
#[test]
fn shapeless_traces_are_right_at_other_sizes() {
    for_each_case(|case| {
        let (mut compiled, mut sizes) = (compile(|inputs: Vec<_>| (case.function)(&inputs)), BTreeSet::new());
        for (position, input) in case.inputs.iter().enumerate() {
            for (size, axis) in input.shape().unwrap().into_iter().zip(0..).filter(|&(size, _)| size > 1) {
                compiled = compiled.dynamic_axis(&position.to_string(), axis, &format!("n{size}"));
                sizes.insert(size);
            }
        }
        let mut problems = check(&compiled, &case.inputs, &case.outputs);
        for size in sizes {
            let longer = |x: Tensor, axis| {
                if x.dim(axis) == size.into() {
                    Tensor::concat(&[&x, &x.narrow(axis, 0, 1)], axis)
                } else {
                    x
                }
            };
            let inputs: Vec<_> =
                case.inputs.iter().map(|input| (0..input.rank()).fold(input.clone(), longer)).collect();
            let found = check(&compiled, &inputs, &(case.function)(&inputs));
            problems
                .extend(found.into_iter().map(|problem| format!("with {size} as {}: {problem}", size + 1)));
        }
        problems
    });
}

#[cfg(feature = "export")]
#[test]
fn every_row_survives_export() {
    use tallow::internal::{describe_graph, graph_from_parts};

    for_each_case(|case| {
        let with_gradients = |inputs: Vec<_>| {
            let gradients = if case.smooth { backward(&case.function, &inputs) } else { Vec::new() };
            [
                (case.function)(&inputs),
                gradients.into_iter().filter(|gradient| !gradient.is_absent()).collect(),
            ]
            .concat()
        };
        let exported = match compile(with_gradients).export(&case.inputs) {
            Err(refusal) if case.label.starts_with("custom_op") => {
                assert!(refusal.message().contains("`product_and_sum` is computed by code of its own"));
                return Vec::new();
            }
            exported => exported.unwrap(),
        };
        let loaded = graph_from_parts(&describe_graph(&exported), exported.constants().to_vec()).unwrap();
        differences(&loaded.call(&case.inputs).unwrap(), &with_gradients(case.inputs.clone()))
    });
}
