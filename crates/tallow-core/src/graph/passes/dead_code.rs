//! Removing the steps and constants that no output and no effect needs.

use crate::graph::Graph;

pub(crate) fn remove_dead_code(graph: &mut Graph) {
    let mut is_needed = vec![false; graph.specs.len()];
    graph.outputs.iter().for_each(|&id| is_needed[id as usize] = true);
    for step in graph.steps.iter().rev() {
        if step.has_effect() || step.outputs.iter().any(|&id| is_needed[id as usize]) {
            step.inputs.iter().for_each(|&id| is_needed[id as usize] = true);
        }
    }
    graph.steps.retain(|step| step.has_effect() || step.outputs.iter().any(|&id| is_needed[id as usize]));
    graph.constants.retain(|&id, _| is_needed[id as usize]);
}

#[cfg(test)]
mod tests {
    use super::super::testing::{after, traced};
    use super::*;

    #[test]
    fn only_what_an_output_needs_is_left() {
        let mut graph = traced(&[&[3]], |x| {
            drop((x[0].exp() + 2).sin());
            x[0].cos()
        });
        remove_dead_code(&mut graph);
        assert!(graph.constants.is_empty());
        assert_eq!(after(&[], graph), "cos");
    }
}
