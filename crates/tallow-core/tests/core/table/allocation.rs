//! A row's replay allocates its result and nothing else.

use std::collections::BTreeSet;

use tallow::{DType, Tensor, compile};

use super::derivatives::backward;
use super::{Case, cases};
use crate::support::allocations::allocated_by;

/// Rows that a library or the user's own code computes.
const COMPUTED_ELSEWHERE: &str =
    "cholesky custom_op det eig eigh fft inv irfft lu matrix_norm pinv qr rfft slogdet solve svd";

/// Rows with more axes than a layout holds in place.
const OF_FIVE_AXES: &str =
    "adaptive_pool3d avg_pool3d conv3d conv_transpose3d deform_conv2d interpolate_linear max_pool3d";

/// What a replay of the values and gradients allocates, beside the node of their total.
fn extra_allocations(case: &Case) -> usize {
    let total = compile(|inputs: Vec<_>| {
        let gradients = if case.smooth { backward(&case.function, &inputs) } else { Vec::new() };
        let results = (case.function)(&inputs).into_iter().chain(gradients).filter(|x| !x.is_absent());
        results.fold(Tensor::new(0f32), |total, x| total + x.real().cast(DType::F32).sum(..))
    });
    let [warm_up @ .., last] = [(); 4].map(|()| case.inputs.clone());
    warm_up.into_iter().for_each(|inputs| drop(total.call(inputs).unwrap()));
    allocated_by(|| drop(total.call(last))).calls - 1
}

#[test]
fn only_the_documented_rows_allocate_in_a_replay() {
    let has_elements = |case: &Case| case.inputs.iter().all(|input| !input.shape().unwrap().contains(&0));
    let cases: Vec<_> = cases().into_iter().filter(has_elements).collect();
    let allocating = cases.iter().filter(|case| extra_allocations(case) > 0);
    let rows: BTreeSet<_> = allocating.filter_map(|case| case.label.split(' ').next()).collect();
    assert_eq!(rows, COMPUTED_ELSEWHERE.split(' ').chain(OF_FIVE_AXES.split(' ')).collect());
}
