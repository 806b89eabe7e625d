//! Reading an equation against the shapes of its operands.

use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::shape::{MAX_RANK, Shape};
use crate::{Dim, Result};

/// Names an axis: a letter's code, or a number below [`MAX_RANK`] for an axis of `...`, counted from the end.
pub(super) type Label = u8;

/// A set of labels, one to a bit.
pub(super) type Labels = u128;

pub(super) fn set_of(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

pub(super) fn has(set: Labels, label: Label) -> bool {
    set >> label & 1 == 1
}

pub(super) struct Equation {
    pub inputs: Vec<PerAxis<Label>>,
    pub output: PerAxis<Label>,
    sizes: [Dim; Labels::BITS as usize],
}

impl Equation {
    pub fn parse(text: &str, shapes: &[&Shape]) -> Result<Equation> {
        let text: String = text.split_whitespace().collect();
        let (left, right) =
            text.split_once("->").map_or((&text[..], None), |(left, right)| (left, Some(right)));
        let terms = left.split(',').count();
        ensure!(
            terms == shapes.len(),
            InvalidInput,
            "the equation has {terms} operands, but {} are given",
            shapes.len()
        );
        let mut equation = Equation { inputs: Vec::new(), output: PerAxis::new(), sizes: [Dim::ONE; _] };
        for (term, shape) in left.split(',').zip(shapes) {
            let letters = term.bytes().filter(u8::is_ascii_alphabetic).count();
            let labels = labels_of(term, shape.len().saturating_sub(letters))?;
            ensure!(labels.len() == shape.len(), Shape, "{term:?} doesn't fit the shape {shape}");
            equation.add_input(labels, shape)?;
        }
        let all: Vec<_> = equation.inputs.iter().flatten().copied().collect();
        let dots = all
            .iter()
            .filter(|label| !label.is_ascii_alphabetic())
            .max()
            .map_or(0, |&last| last as usize + 1);
        let count = |labels: &[Label], label: &Label| labels.iter().filter(|&other| other == label).count();
        let singles = (b'A'..=b'z').filter(|label| count(&all, label) == 1).map(char::from);
        equation.output =
            labels_of(right.unwrap_or(&"...".chars().chain(singles).collect::<String>()), dots)?;
        for label in &equation.output {
            ensure!(all.contains(label), InvalidInput, "the output's {} is in no operand", name(*label));
            ensure!(
                count(&equation.output, label) == 1,
                InvalidInput,
                "the output has {} twice",
                name(*label)
            );
        }
        Ok(equation)
    }

    fn add_input(&mut self, labels: PerAxis<Label>, shape: &Shape) -> Result<()> {
        for (axis, (&label, &size)) in labels.iter().zip(shape.iter()).enumerate() {
            // A size of 1 broadcasts between operands, but not along a diagonal.
            let first = labels[..axis].iter().position(|&other| other == label);
            let known = first.map_or(self.size(label), |first| shape[first]);
            let broadcasts = first.is_none() && (known == Dim::ONE || size == Dim::ONE);
            ensure!(broadcasts || known.equals(size)?, Shape, "{} has sizes {known} and {size}", name(label));
            if size != Dim::ONE {
                self.sizes[label as usize] = size;
            }
        }
        self.inputs.push(labels);
        Ok(())
    }

    pub fn size(&self, label: Label) -> Dim {
        self.sizes[label as usize]
    }
}

fn name(label: Label) -> String {
    if label.is_ascii_alphabetic() { format!("{:?}", char::from(label)) } else { "an axis of \"...\"".into() }
}

/// The labels of one term, whose `...`, if it has one, stands for `dots` axes.
fn labels_of(term: &str, dots: usize) -> Result<PerAxis<Label>> {
    const { assert!(MAX_RANK <= b'A' as usize) };
    let (before, dots, after) =
        term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, dots, after));
    if let Some(stray) =
        before.chars().chain(after.chars()).find(|character| !character.is_ascii_alphabetic())
    {
        bail!(
            InvalidInput,
            "{stray:?} is neither a letter from a to z nor part of the one \"...\" of a term"
        );
    }
    Ok(before.bytes().chain((0..dots as Label).rev()).chain(after.bytes()).collect())
}
