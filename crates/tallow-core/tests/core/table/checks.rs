//! What is checked of every row's values.

use tallow::{Device, Tensor, Tree, eval};

use super::derivatives::backward;
use super::{Case, cases};
use crate::support::recorder::kernels;
use crate::support::samples::Sampler;
use crate::support::trial::{TRIAL, devices, tested};
use crate::support::{difference, tolerance};

/// Runs `check` on every case, and fails with all the problems that it reports.
pub fn for_each_case(mut check: impl FnMut(&Case) -> Vec<String>) {
    let report = |case: Case| {
        let case = Case { inputs: case.inputs.to_device(tested()), ..case };
        check(&case).into_iter().map(move |problem| format!("{}: {problem}", case.label))
    };
    let problems: Vec<_> = cases().into_iter().flat_map(report).collect();
    assert!(
        problems.is_empty() || TRIAL.get().is_rehearsal,
        "{} problems:\n\n{}",
        problems.len(),
        problems.join("\n\n")
    );
}

pub fn differences(actual: &[Tensor], expected: &[Tensor]) -> Vec<String> {
    assert_eq!(actual.len(), expected.len(), "the numbers of outputs differ");
    let differ = |(a, b): (&Tensor, &Tensor)| difference(a, b, tolerance(b.dtype()), 0.25);
    actual.iter().zip(expected).filter_map(differ).collect()
}

#[test]
pub fn values_match_pytorch_on_every_back_end() {
    for device in devices() {
        for_each_case(|case| {
            let inputs: Vec<_> = case.inputs.iter().map(|input| input.to_device(device)).collect();
            let problems = differences(&(case.function)(&inputs), &case.outputs);
            problems.into_iter().map(|problem| format!("on {device}, {problem}")).collect()
        });
    }
}

#[test]
pub fn views_give_what_contiguous_copies_give() {
    for seed in 0..4 {
        let mut sampler = Sampler::new(seed);
        for_each_case(|case| {
            let views: Vec<_> = case
                .inputs
                .iter()
                .map(|input| sampler.scattered(&input.to_device(Device::Cpu)).to_device(tested()))
                .collect();
            differences(&(case.function)(&views), &case.outputs)
        });
    }
}

#[test]
fn every_primitive_has_a_row() {
    let ran = kernels(|| {
        for case in cases() {
            let moved: Vec<_> = case.inputs.iter().map(|input| input.to_device(Device::Reference)).collect();
            eval(&((case.function)(&moved), (case.function)(&case.inputs))).unwrap();
            eval(&backward(&case.function, &case.inputs)).unwrap();
        }
    });
    // Read from the source, so that a new primitive can't be left off a list.
    let source = read_all(concat!(env!("CARGO_MANIFEST_DIR"), "/src/primitive").as_ref());
    let bodies = source
        .split("fn name(&self) -> &'static str {")
        .skip(1)
        .map(|rest| rest.split("\n    }").next().unwrap());
    let names: Vec<_> = bodies.flat_map(|body| body.split('"').skip(1).step_by(2)).collect();
    let never_ran: Vec<_> = names.iter().filter(|&name| !ran.iter().any(|op| op == name)).collect();
    // A pullback is only ever transposed, and a size is a primitive only while it is a name.
    assert!(
        names.len() > 70 && never_ran.iter().all(|&&name| name == "pullback" || name == "size"),
        "{never_ran:?}"
    );
}

fn read_all(path: &std::path::Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
        // Collectives need several ranks, and have tests of their own.
        Err(_) if path.ends_with("collective.rs") => String::new(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}
