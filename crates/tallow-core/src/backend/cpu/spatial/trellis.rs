//! The alignment recurrence, in double precision and a sequence to a task.

use super::elements;
use crate::array::Array;
use crate::backend::cpu::elementwise::cast;
use crate::backend::cpu::{dense_copy, split};
use crate::primitive::spatial::Trellis;
use crate::{DType, Result};

const MOVES: usize = Trellis::MOVES;

pub(super) fn run(trellis: Trellis, inputs: &[Array]) -> Result<Array> {
    let widened = |input: &Array| dense_copy(cast(input.clone(), DType::F64)?);
    let (sources, weights, shape) = (widened(&inputs[0])?, widened(&inputs[1])?, inputs[0].shape());
    let (sources, weights) = (elements::<f64>(&sources), elements::<f64>(&weights));
    let (steps, states) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    let len = steps * states;
    Array::build(DType::F64, shape, |out: &mut [f64]| {
        split(out, len, 16 * len, |first, out| {
            for (index, y) in (first..).zip(out.chunks_mut(len)) {
                y.copy_from_slice(&sources[index * len..][..len]);
                sweep(trellis, &weights[index * len * MOVES..], states, y);
            }
        })
    })
}

/// Adds to each row of `y`, in order, what arrives from the row before.
fn sweep(trellis: Trellis, weights: &[f64], states: usize, y: &mut [f64]) {
    for at in states..y.len() {
        let arriving =
            (0..MOVES.min(at % states + 1)).map(|by| (y[at - states - by], weights[at * MOVES + by]));
        y[at] = if trellis.in_logs {
            let terms = arriving.map(|(from, weight)| from + weight).chain([y[at]]);
            // The lowest finite peak keeps impossible terms at 0, where -∞ would make them NaN.
            let peak = terms.clone().fold(f64::MIN, f64::max);
            peak + terms.map(|term| (term - peak).exp()).sum::<f64>().ln()
        } else {
            arriving.fold(y[at], |sum, (from, weight)| sum + from * weight)
        };
    }
}
