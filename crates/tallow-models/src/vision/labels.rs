//! The names of a classifier's outputs.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tallow_core::Result;
use tallow_io::FileBytes;

use crate::errors::damaged;
use crate::json;

/// The classes of ImageNet-1k, one a line, after the lines of credit. `scripts/imagenet_labels.py` writes it.
const IMAGENET: &str = include_str!("imagenet.txt");

#[derive(Deserialize)]
struct Fields {
    id2label: Option<BTreeMap<usize, String>>,
    /// timm's: a list, or a map from numbers.
    #[serde(alias = "labels")]
    label_names: Option<Value>,
    /// timm's words for names that are only codes.
    label_descriptions: Option<BTreeMap<String, String>>,
    architecture: Option<String>,
}

/// The names that a `config.json` gives to its model's `classes` outputs.
pub(crate) fn labels(file: &FileBytes, classes: usize) -> Result<Vec<String>> {
    let Fields { id2label, label_names, label_descriptions, architecture } = json::parse(file)?;
    let numbered = match label_names {
        Some(list @ Value::Array(_)) => Vec::deserialize(list).map(|names| (0..).zip(names).collect()),
        Some(map) => BTreeMap::deserialize(map),
        None => Ok(id2label.unwrap_or_default()),
    };
    let numbered: BTreeMap<usize, String> = numbered.map_err(|cause| damaged(file.name(), cause))?;
    if numbered.is_empty() {
        let imagenet: Vec<_> =
            IMAGENET.lines().filter(|line| !line.starts_with('#')).map(String::from).collect();
        // timm too takes a model with no names, and that many classes, to be ImageNet's.
        let is_imagenet = architecture.is_some() && classes == imagenet.len();
        return Ok(if is_imagenet {
            imagenet
        } else {
            (0..classes).map(|id| format!("LABEL_{id}")).collect()
        });
    }
    if numbered.keys().copied().ne(0..classes) {
        return Err(damaged(file.name(), format!("the labels don't name each of the {classes} classes")));
    }
    let descriptions = label_descriptions.unwrap_or_default();
    Ok(numbered.into_values().map(|name| descriptions.get(&name).cloned().unwrap_or(name)).collect())
}
