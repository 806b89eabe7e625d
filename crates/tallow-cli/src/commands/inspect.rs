//! `tallow inspect`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use tallow::io::{FileFormat, GgufValue, Listing, inspect, load_graph};
use tallow::{Exported, Port, Tree};

use crate::help::examples;
use crate::output::{Results, Stop, note};

/// How many characters of a value are shown, unless the output is JSON.
const SHOWN: usize = 80;

#[derive(Args)]
#[command(after_help = examples(&["tallow inspect model.safetensors", "tallow inspect --json model.gguf"]))]
pub struct Inspect {
    /// A safetensors, GGUF, npy, npz or PyTorch file, or an exported graph
    file: PathBuf,
    /// Print one JSON object, with the metadata in full
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    format: &'a str,
    metadata: &'a BTreeMap<String, GgufValue>,
    tensors: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    r#type: &'a str,
    shape: &'a [usize],
}

impl Inspect {
    pub fn run(self) -> Result<(), Stop> {
        let (file, mut results) = (inspect(&self.file)?, Results::new());
        let is_graph = file.format == FileFormat::Safetensors && file.metadata.contains_key("tallow_graph");
        match (is_graph, self.json) {
            (true, true) => results.json_line(&graph_as_json(&load_graph(&self.file)?)?)?,
            (true, false) => print_graph(&load_graph(&self.file)?, &mut results)?,
            (false, true) => results.json_line(&Summary::of(&file))?,
            (false, false) => Summary::of(&file).print(&mut results)?,
        }
        results.flush()?;
        let unsupported = file.tensors.values().filter(|tensor| !tensor.is_supported).count();
        if unsupported > 0 {
            note(format_args!(
                "warning: Tallow lacks the type of {unsupported} of the tensors, so it can't load this file"
            ));
        }
        Ok(())
    }
}

impl<'a> Summary<'a> {
    fn of(file: &'a Listing) -> Self {
        let rows = file.tensors.iter().map(|(name, tensor)| Row {
            name,
            r#type: &tensor.type_name,
            shape: &tensor.shape,
        });
        let mut tensors: Vec<_> = rows.collect();
        // Layer 2 comes before layer 10.
        tensors.sort_by_cached_key(|row| {
            row.name.split('.').map(|part| part.parse::<u64>().map_err(|_| part)).collect::<Vec<_>>()
        });
        Self { format: file.format.name(), metadata: &file.metadata, tensors }
    }

    fn print(&self, results: &mut Results) -> Result<(), Stop> {
        line(results, "format", self.format)?;
        for (key, value) in self.metadata {
            line(results, "metadata", &format!("{key} = {}", abbreviated(value)))?;
        }
        let width = self.tensors.iter().map(|row| row.name.chars().count()).max().unwrap_or(0).min(SHOWN);
        for Row { name, r#type, shape } in &self.tensors {
            line(results, "tensor", &format!("{name:<width$}  {type:<7}  {shape:?}"))?;
        }
        // Nothing has checked the shape of a tensor whose type has no known size.
        let count = |row: &Row| row.shape.iter().map(|&size| size as u128).fold(1, u128::saturating_mul);
        let elements = self.tensors.iter().map(count).fold(0, u128::saturating_add);
        line(results, "total", &format!("{} tensors, {elements} elements", self.tensors.len()))
    }
}

fn abbreviated(value: &GgufValue) -> String {
    let text = match value {
        GgufValue::F32(number) => format!("{number:?}"),
        GgufValue::F64(number) => format!("{number:?}"),
        _ => serde_json::to_string(value).unwrap_or_default(),
    };
    match json!(value) {
        Value::Array(items) if text.chars().count() > SHOWN => {
            format!("{text:.SHOWN$}… ({} items)", items.len())
        }
        Value::String(whole) if text.chars().count() > SHOWN => {
            format!("{text:.SHOWN$}… ({} bytes)", whole.len())
        }
        _ => text,
    }
}

fn print_graph(graph: &Exported, results: &mut Results) -> Result<(), Stop> {
    graph.inputs().iter().try_for_each(|port| line(results, "input", &port.to_string()))?;
    graph.outputs().iter().try_for_each(|port| line(results, "output", &port.to_string()))?;
    graph.guards().iter().try_for_each(|guard| line(results, "requires", guard))?;
    let (count, elements) = (graph.constants().len(), graph.constants().element_count()?);
    line(results, "constants", &format!("{count} tensors, {elements} elements"))
}

fn graph_as_json(graph: &Exported) -> tallow::Result<Value> {
    let size = |size: &String| size.parse::<u64>().map_or(json!(size), Value::from);
    let ports = |ports: &[Port]| -> Value {
        let shape = |port: &Port| port.shape.iter().map(size).collect::<Value>();
        ports
            .iter()
            .map(|port| json!({"name": port.name, "type": port.dtype.name(), "shape": shape(port)}))
            .collect()
    };
    Ok(json!({
        "format": "graph",
        "inputs": ports(graph.inputs()),
        "outputs": ports(graph.outputs()),
        "requires": graph.guards(),
        "constants": {"tensors": graph.constants().len(), "elements": graph.constants().element_count()?},
    }))
}

/// A name from a file must not be able to start a line of its own, or steer a terminal.
fn line(results: &mut Results, kind: &str, text: &str) -> Result<(), Stop> {
    results.line(format_args!("{kind:<10}{}", text.replace(char::is_control, "\u{fffd}")))
}
