//! `tallow inspect`.

use std::path::PathBuf;

use clap::Args;
use tallow::Tree;

use crate::output::{Results, Stop};

#[derive(Args)]
pub struct Inspect {
    /// A file saved by save_graph
    file: PathBuf,
}

impl Inspect {
    pub fn run(self) -> Result<(), Stop> {
        let (graph, mut results) = (tallow::io::load_graph(&self.file)?, Results::new());
        // A name from a file must not be able to start a line of its own, or steer a terminal.
        let mut line = |kind: &str, text: String| {
            results.line(format_args!("{kind:<10}{}", text.replace(char::is_control, "\u{fffd}")))
        };
        graph.inputs().iter().try_for_each(|port| line("input", port.to_string()))?;
        graph.outputs().iter().try_for_each(|port| line("output", port.to_string()))?;
        graph.guards().iter().try_for_each(|guard| line("requires", guard.clone()))?;
        line(
            "constants",
            format!("{} tensors, {} elements", graph.constants().len(), graph.constants().element_count()?),
        )?;
        results.flush()
    }
}
