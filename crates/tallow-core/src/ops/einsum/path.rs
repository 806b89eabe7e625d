//! Choosing the order in which operands are contracted.

use super::equation::{Equation, Label, Labels, has, set_of};

/// Up to this many operands every order is tried. Beyond it, each step is the cheapest there is.
const EXHAUSTIVE: usize = 5;

/// Stands in for a named size, so that choosing an order doesn't tie a trace to its value.
const TYPICAL_SIZE: i64 = 128;

/// Two places in the list of operands. Both are removed, and their product joins the end of the list.
pub(super) type Step = (usize, usize);

pub(super) fn cheapest(equation: &Equation) -> Vec<Step> {
    search(equation, &equation.inputs.iter().map(|labels| set_of(labels)).collect::<Vec<_>>()).1
}

/// A path for some operands, and how many multiplications it takes.
fn search(equation: &Equation, operands: &[Labels]) -> (f64, Vec<Step>) {
    let steps = (1..operands.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let volume = |set: Labels| -> f64 {
        let labels = (0..Labels::BITS as Label).filter(|&label| has(set, label));
        labels.map(|label| equation.size(label).literal().unwrap_or(TYPICAL_SIZE) as f64).product()
    };
    let cost = |(first, second): Step| volume(operands[first] | operands[second]);
    let starting_with = |step @ (first, second): Step| {
        let mut rest = operands.to_vec();
        let joined = rest.remove(second) | rest.remove(first);
        rest.push(joined & rest.iter().fold(set_of(&equation.output), |needed, set| needed | set));
        let (later, mut path) = search(equation, &rest);
        path.insert(0, step);
        (cost(step) + later, path)
    };
    let best = if operands.len() <= EXHAUSTIVE {
        steps.map(starting_with).min_by(|a, b| a.0.total_cmp(&b.0))
    } else {
        // An outer product is cheap now and dear later, so operands that share an axis go first.
        let rank = |step: Step| (operands[step.0] & operands[step.1] == 0, cost(step) as u128);
        steps.min_by_key(|&step| rank(step)).map(starting_with)
    };
    best.unwrap_or_default()
}
