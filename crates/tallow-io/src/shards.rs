//! Weights that transformers has cut into several files and an index.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tallow_core::{Result, Tensor};

use crate::FileBytes;
use crate::parse::quoted;

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The tensors that the `.index.json` at `path` lists. Its shards lie beside it, and `read` reads them by path.
pub(crate) fn read_sharded(
    path: &str,
    index: &FileBytes,
    read: impl Fn(&str) -> Result<BTreeMap<String, Tensor>>,
) -> Result<BTreeMap<String, Tensor>> {
    let Index { weight_map } = serde_json::from_str(index.text()?).map_err(|cause| index.damaged(cause))?;
    let folder = path.trim_end_matches(|letter| letter != '/');
    let mut shards = BTreeMap::new();
    for name in weight_map.values().collect::<BTreeSet<_>>() {
        shards.insert(name, read(&format!("{folder}{name}")).map_err(|error| error.context(index.name()))?);
    }
    let find = |(name, shard): (&String, &String)| match shards[shard].get(name) {
        Some(tensor) => Ok((name.clone(), tensor.clone())),
        None => {
            Err(index.damaged(format!("tensor {} isn't in {shard}, where the index puts it", quoted(name))))
        }
    };
    weight_map.iter().map(find).collect()
}
