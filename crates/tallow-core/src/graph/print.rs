//! Graphs as text and as Graphviz.

use std::fmt::{self, Write};

use super::{Graph, Id, Op, Step};
use crate::backend::Stage;
use crate::primitive::{Primitive, Rules, View};

impl Step {
    /// What the step does, with the attributes that its shapes don't show.
    fn label(&self) -> String {
        match &self.op {
            Op::One(Primitive::View(View::Permute(order))) => format!("permute{order:?}"),
            Op::One(Primitive::View(View::Slice { axis, start, step, .. })) => {
                format!("slice[axis {axis}, from {start}, step {step}]")
            }
            Op::Product(product) => self.with_epilogue(&product.1),
            Op::Convolutions(all) => {
                all.epilogues().map(|stages| self.with_epilogue(stages)).collect::<Vec<_>>().join(">")
            }
            Op::Siblings(all) => {
                all.epilogues.iter().map(|stages| self.with_epilogue(stages)).collect::<Vec<_>>().join("|")
            }
            Op::Chain(chain) => format!("chain[{}]", chain.names().join(" ")),
            op => op.name().to_string(),
        }
    }

    fn with_epilogue(&self, stages: &[Stage]) -> String {
        stages.iter().fold(self.op.name().to_string(), |label, stage| match stage {
            Stage::Add => label + "+add",
            Stage::Apply(function) => label + "+" + function.name(),
        })
    }
}

impl Graph {
    fn typed(&self, ids: &[Id]) -> String {
        ids.iter().map(|&id| format!("%{id}: {:?}", self.spec(id))).collect::<Vec<_>>().join(", ")
    }

    /// The graph in Graphviz's language, under a title.
    pub fn to_dot(&self, title: &str) -> String {
        // Layers' paths and ops' names are users' text.
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let mut dot = format!("digraph plan {{\n  label={};\n  node [shape=box];\n", quoted(title));
        let mut makers = vec![String::new(); self.specs.len()];
        let sources = self
            .inputs
            .iter()
            .map(|id| ("input", id))
            .chain(self.constants.keys().map(|id| ("constant", id)));
        for (kind, &id) in sources {
            makers[id as usize] = format!("v{id}");
            let _ = writeln!(
                dot,
                "  v{id} [shape=ellipse, label={}];",
                quoted(&format!("{kind} {}", self.typed(&[id])))
            );
        }
        for (index, step) in self.steps.iter().enumerate() {
            let layer = step.origin.layer.as_ref().map_or(String::new(), |layer| format!("\n{layer}"));
            let _ = writeln!(
                dot,
                "  s{index} [label={}];",
                quoted(&format!("{}\n{}{layer}", step.label(), self.typed(&step.outputs)))
            );
            for &id in &step.inputs {
                let _ = writeln!(dot, "  {} -> s{index};", makers[id as usize]);
            }
            step.outputs.iter().for_each(|&id| makers[id as usize] = format!("s{index}"));
        }
        for (index, &id) in self.outputs.iter().enumerate() {
            let _ = writeln!(
                dot,
                "  o{index} [shape=ellipse, label=\"output {index}\"];\n  {} -> o{index};",
                makers[id as usize]
            );
        }
        dot + "}\n"
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |ids: &[Id]| ids.iter().map(|id| format!("%{id}")).collect::<Vec<_>>().join(", ");
        self.inputs.iter().try_for_each(|&id| writeln!(f, "input {}", self.typed(&[id])))?;
        self.constants.keys().try_for_each(|&id| writeln!(f, "constant {}", self.typed(&[id])))?;
        for step in &self.steps {
            write!(f, "{} = {}({}", self.typed(&step.outputs), step.label(), listed(&step.inputs))?;
            if let Op::Chain(chain) = &step.op {
                chain.numbers().iter().try_for_each(|number| write!(f, ", {number:?}"))?;
            }
            write!(f, ")")?;
            step.origin.layer.iter().try_for_each(|layer| write!(f, "  # {layer}"))?;
            writeln!(f)?;
        }
        write!(f, "return {}", listed(&self.outputs))
    }
}
