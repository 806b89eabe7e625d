//! A row's replay allocates its results and nothing else.

use tallow::{DType, Tensor, compile};

use super::derivatives::backward;
use super::{Case, cases};
use crate::support::allocations::allocated_by;

/// What a replay allocates and doesn't hand over with its results, so frees again.
fn passing_allocations(
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync,
) -> usize {
    let function = compile(|inputs: Vec<_>| function(&inputs));
    let [warm_up @ .., last] = [(); 4].map(|()| inputs.to_vec());
    warm_up.into_iter().for_each(|inputs| drop(function.call(inputs).unwrap()));
    let (argument, mut results) = (usize::from(!last.is_empty()), None);
    allocated_by(|| results = Some(function.call(last))).frees - argument
}

/// The row's values and gradients, both as results and as temporaries.
fn allocates(case: &Case, inputs: &[Tensor]) -> bool {
    let results = |inputs: &[Tensor]| -> Vec<_> {
        let gradients = if case.smooth { backward(&case.function, inputs) } else { Vec::new() };
        (case.function)(inputs).into_iter().chain(gradients).filter(|x| !x.is_absent()).collect()
    };
    let totals = |inputs: &[Tensor]| results(inputs).iter().map(|x| x.real().sum(..)).collect();
    passing_allocations(inputs, results) + passing_allocations(inputs, totals) > 0
}

#[test]
fn no_row_allocates_in_a_replay() {
    let mut allocating = Vec::new();
    // A user's op returns tensors of its own making.
    for case in cases().iter().filter(|case| !case.label.starts_with("custom_op ")) {
        for dtype in [DType::F32, DType::F64, DType::BF16] {
            let cast = |x: &Tensor| if x.dtype() == DType::F32 { x.cast(dtype) } else { x.clone() };
            let inputs: Vec<_> = case.inputs.iter().map(cast).collect();
            if tallow::eval(&(case.function)(&inputs)).is_ok() && allocates(case, &inputs) {
                allocating.push(format!("{} in {dtype}", case.label));
            }
        }
    }
    assert_eq!(allocating, [""; 0]);
}
