//! `tallow run`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use tallow::io::{FileFormat, load_graph, load_npy, save};
use tallow::{Error, ErrorKind, Port, Tree};

use crate::device::DeviceOption;
use crate::help::examples;
use crate::output::Stop;

#[derive(Args)]
#[command(after_help = examples(&["tallow run model.tallow --input x=features.npy --output results.npz"]))]
pub struct Run {
    /// A file saved by save_graph
    graph: PathBuf,
    /// One of the graph's inputs, which `tallow inspect` lists
    #[arg(long = "input", value_name = "NAME=FILE.npy", num_args = 1.., value_parser = named_file)]
    inputs: Vec<(String, PathBuf)>,
    /// Where to save the outputs, each under its name, in the format of the extension
    #[arg(long, value_name = "OUT.npz")]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOption,
}

fn named_file(argument: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, file) = argument.split_once('=').ok_or("expected NAME=FILE.npy")?;
    Ok((name.to_string(), file.into()))
}

impl Run {
    pub fn run(self) -> Result<(), Stop> {
        FileFormat::for_saving(&self.output)?;
        let device = self.device.checked()?;
        let graph = load_graph(&self.graph)?;
        let refuse = |cause: String| {
            let takes: Vec<_> = graph.inputs().iter().map(|port| format!("`{port}`")).collect();
            Error::new(ErrorKind::InvalidInput, format!("{cause}; it takes {}", takes.join(", ")))
                .context(self.graph.display())
        };
        let mut files = BTreeMap::new();
        for (name, file) in &self.inputs {
            if !graph.inputs().iter().any(|port| port.name == *name) {
                return Err(refuse(format!("the graph has no input `{name}`")).into());
            }
            if files.insert(name, file).is_some() {
                return Err(refuse(format!("the input `{name}` is given twice")).into());
            }
        }
        let load = |Port { name, .. }: &Port| {
            load_npy(files.get(name).ok_or_else(|| refuse(format!("the input `{name}` is missing")))?)
        };
        let inputs = graph.inputs().iter().map(load).collect::<tallow::Result<Vec<_>>>()?;
        let outputs =
            graph.call(&inputs.to_device(device)).map_err(|error| error.context(self.graph.display()))?;
        let named: BTreeMap<_, _> =
            graph.outputs().iter().map(|port| port.name.clone()).zip(outputs).collect();
        Ok(save(&self.output, &named)?)
    }
}
