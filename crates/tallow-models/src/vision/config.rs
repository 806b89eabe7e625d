//! What every image model's `config.json` says, in transformers' form or timm's.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tallow_core::{Error, Result};
use tallow_io::FileBytes;

use crate::errors::{damaged, unsupported};
use crate::json;

/// The library that saved a model, with its name for the architecture.
pub(crate) enum Architecture {
    Transformers(String),
    Timm(String),
}

impl Architecture {
    /// The error for a model that isn't of the `wanted` kinds.
    pub fn refused(&self, file: &FileBytes, wanted: &str) -> Error {
        let (field, name) = match self {
            Self::Transformers(name) => ("model type", name),
            Self::Timm(name) => ("timm's architecture", name),
        };
        unsupported(file.name(), format!("{field} `{}` isn't {wanted}", name.escape_debug()))
    }
}

pub(crate) struct Summary {
    pub architecture: Architecture,
    /// The number of the head's outputs.
    pub classes: usize,
    /// transformers' class, which tells the task.
    pub class_name: Option<String>,
    pub problem_type: Option<String>,
}

#[derive(Deserialize)]
struct Fields {
    model_type: Option<String>,
    architectures: Option<Vec<String>>,
    problem_type: Option<String>,
    id2label: Option<BTreeMap<usize, IgnoredAny>>,
    num_labels: Option<usize>,

    architecture: Option<String>,
    num_classes: Option<usize>,
}

impl Summary {
    pub fn parse(file: &FileBytes) -> Result<Self> {
        let fields: Fields = json::parse(file)?;
        let labelled = fields.id2label.map(|labels| labels.len()).or(fields.num_labels);
        // What transformers saves of a timm model has both names, and weights in timm's layout.
        let (architecture, classes) = match (fields.architecture, fields.model_type) {
            (Some(name), _) => (Architecture::Timm(name), fields.num_classes.or(labelled).unwrap_or(1000)),
            (None, Some(name)) => (Architecture::Transformers(name), labelled.unwrap_or(2)),
            (None, None) => return Err(damaged(file.name(), "it has no `model_type` or `architecture`")),
        };
        let class_name = fields.architectures.into_iter().flatten().next();
        Ok(Self { architecture, classes, class_name, problem_type: fields.problem_type })
    }
}
