//! What is checked of every row's values.

use tallow::Tensor;

use super::{Case, cases};
use crate::support::samples::Sampler;
use crate::support::{DEVICES, difference, tolerance};

/// Runs `check` on every case, and fails with all the problems that it reports.
pub fn for_each_case(mut check: impl FnMut(&Case) -> Vec<String>) {
    let report =
        |case: Case| check(&case).into_iter().map(move |problem| format!("{}: {problem}", case.label));
    let problems: Vec<_> = cases().into_iter().flat_map(report).collect();
    assert!(problems.is_empty(), "{} problems:\n\n{}", problems.len(), problems.join("\n\n"));
}

pub fn differences(actual: &[Tensor], expected: &[Tensor]) -> Vec<String> {
    assert_eq!(actual.len(), expected.len(), "the numbers of outputs differ");
    let differ = |(a, b): (&Tensor, &Tensor)| difference(a, b, tolerance(b.dtype()), 0.25);
    actual.iter().zip(expected).filter_map(differ).collect()
}

#[test]
fn values_match_pytorch_on_every_back_end() {
    for device in DEVICES {
        for_each_case(|case| {
            let inputs: Vec<_> = case.inputs.iter().map(|input| input.to_device(device)).collect();
            let problems = differences(&(case.function)(&inputs), &case.outputs);
            problems.into_iter().map(|problem| format!("on {device}, {problem}")).collect()
        });
    }
}

#[test]
fn views_give_what_contiguous_copies_give() {
    for seed in 0..4 {
        let mut sampler = Sampler::new(seed);
        for_each_case(|case| {
            let views: Vec<_> = case.inputs.iter().map(|input| sampler.scattered(input)).collect();
            differences(&(case.function)(&views), &case.outputs)
        });
    }
}
