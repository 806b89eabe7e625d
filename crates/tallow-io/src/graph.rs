//! Exported graphs as files. docs/graph-format.md has the format.

use std::collections::BTreeMap;
use std::path::Path;

use tallow_core::internal::{describe_graph, graph_from_parts};
use tallow_core::{Error, ErrorKind, Exported, Result, Tensor};

use crate::{FileBytes, read_safetensors, read_safetensors_metadata, save_safetensors_with_metadata};

const VERSION: u32 = 1;
const VERSION_KEY: &str = "tallow_graph";

/// Saves an exported function with its weights. The file is replaced in one step.
pub fn save_graph(path: impl AsRef<Path>, graph: &Exported) -> Result<()> {
    let description = describe_graph(graph);
    let checksum = checksum(&description, graph.constants())?;
    let metadata = [(VERSION_KEY, VERSION.to_string()), ("graph", description), ("crc32", checksum)];
    save_safetensors_with_metadata(
        path,
        graph.constants(),
        &BTreeMap::from(metadata.map(|(key, value)| (key.to_string(), value))),
    )
}

/// Loads what [`save_graph`] saved, in this or any earlier release. The weights stay mapped.
pub fn load_graph(path: impl AsRef<Path>) -> Result<Exported> {
    read_graph(&FileBytes::open(path)?)
}

/// Like [`load_graph`], for a file that may be in memory.
pub fn read_graph(file: &FileBytes) -> Result<Exported> {
    let metadata = read_safetensors_metadata(file)?;
    match metadata.get(VERSION_KEY).map(|version| version.parse::<u32>()) {
        Some(Ok(1..=VERSION)) => {}
        Some(Ok(newer @ 1..)) => {
            let cause = format!(
                "the graph has format version {newer}, and this release reads up to {VERSION}; upgrade Tallow"
            );
            return Err(Error::new(ErrorKind::Unsupported, cause).context(file.name()));
        }
        Some(_) => return Err(file.damaged("the graph is damaged: its version isn't a number from 1 up")),
        None => return Err(file.damaged("this file has tensors, but isn't an exported graph")),
    }
    let mut named = read_safetensors(file)?;
    let constants: Vec<_> = (0usize..).map_while(|place| named.remove(&place.to_string())).collect();
    let description = metadata.get("graph").map_or("", String::as_str);
    if metadata.get("crc32") != Some(&checksum(description, &constants)?) {
        return Err(file.damaged("the graph is damaged: its checksum doesn't match its content"));
    }
    graph_from_parts(description, constants).map_err(|error| error.context(file.name()))
}

fn checksum(description: &str, constants: &[Tensor]) -> Result<String> {
    let mut sum = crc32fast::Hasher::new();
    sum.update(description.as_bytes());
    for constant in constants {
        sum.update(format!("{}{:?}", constant.dtype(), constant.shape()?).as_bytes());
        sum.update(&constant.to_bytes()?);
    }
    Ok(format!("{:08x}", sum.finalize()))
}
