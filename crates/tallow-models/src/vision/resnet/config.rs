//! A ResNet's `config.json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tallow_core::Result;
use tallow_io::{FileBytes, ModelFiles};

use crate::activation::Activation;
use crate::errors::{damaged, unsupported};
use crate::json;
use crate::vision::config::{Architecture, Summary};

/// Stages are kept in the order of their names, which have one digit.
const MAX_STAGES: usize = 9;

/// The plain ResNets, by timm's names.
const STANDARD: [(&str, BlockKind, [usize; 4]); 7] = [
    ("resnet18", BlockKind::Basic, [2, 2, 2, 2]),
    ("resnet26", BlockKind::Bottleneck, [2, 2, 2, 2]),
    ("resnet34", BlockKind::Basic, [3, 4, 6, 3]),
    ("resnet50", BlockKind::Bottleneck, [3, 4, 6, 3]),
    ("resnet101", BlockKind::Bottleneck, [3, 4, 23, 3]),
    ("resnet152", BlockKind::Bottleneck, [3, 8, 36, 3]),
    ("resnet200", BlockKind::Bottleneck, [3, 24, 36, 3]),
];

/// The architecture and sizes of a [`ResNet`](crate::ResNet).
#[derive(Clone, Debug, PartialEq)]
pub struct ResNetConfig {
    pub(super) layout: Layout,
    pub(super) fields: Fields,
    pub(super) classes: usize,
}

/// Whose names the tensors have. torchvision's are timm's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    Transformers,
    Timm,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum BlockKind {
    Basic,
    Bottleneck,
}

/// transformers' fields, in which timm's architectures can be told too.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct Fields {
    pub num_channels: usize,
    pub embedding_size: usize,
    pub hidden_sizes: Vec<usize>,
    pub depths: Vec<usize>,
    pub layer_type: BlockKind,
    pub hidden_act: Activation,
    pub downsample_in_first_stage: bool,
    /// Whether a bottleneck's first convolution has the stride, as in the paper, and not its second.
    pub downsample_in_bottleneck: bool,
}

impl Fields {
    fn standard(layer_type: BlockKind, depths: [usize; 4]) -> Self {
        let first_width = if layer_type == BlockKind::Basic { 64 } else { 256 };
        Self {
            num_channels: 3,
            embedding_size: 64,
            hidden_sizes: (0..4).map(|stage| first_width << stage).collect(),
            depths: depths.into(),
            layer_type,
            hidden_act: Activation::Relu,
            downsample_in_first_stage: false,
            downsample_in_bottleneck: false,
        }
    }
}

impl Default for Fields {
    fn default() -> Self {
        Self::standard(BlockKind::Bottleneck, [3, 4, 6, 3])
    }
}

impl ResNetConfig {
    /// Reads the model's `config.json`, as transformers or timm saves it.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let file = files.get("config.json")?;
        let Summary { architecture, classes, .. } = Summary::parse(&file)?;
        let config = match architecture {
            Architecture::Transformers(kind) if kind == "resnet" => Self::of_transformers(&file)?,
            Architecture::Timm(name) => Self::of_timm(&file, &name)?,
            other => return Err(other.refused(&file, "resnet")),
        };
        Ok(config.with_classes(classes))
    }

    /// One of `resnet18`, `resnet26`, `resnet34`, `resnet50`, `resnet101`, `resnet152` and `resnet200`, with
    /// 1,000 classes and the tensor names of timm and torchvision.
    pub fn named(name: &str) -> Result<Self> {
        let Some(&(_, kind, depths)) = STANDARD.iter().find(|(known, ..)| *known == name) else {
            let known = STANDARD.map(|(name, ..)| name).join(", ");
            let subject = format!("the architecture `{}` isn't supported", name.escape_debug());
            return Err(unsupported(subject, format!("of timm's, Tallow runs {known}")));
        };
        Ok(Self { layout: Layout::Timm, fields: Fields::standard(kind, depths), classes: 1000 })
    }

    /// The same with a head of this many outputs.
    #[must_use]
    pub fn with_classes(self, classes: usize) -> Self {
        Self { classes, ..self }
    }

    /// The name of the head's layer, for [`Weights::with_fresh`](tallow_nn::Weights::with_fresh).
    pub fn head_name(&self) -> &'static str {
        match self.layout {
            Layout::Transformers => "classifier.1",
            Layout::Timm => "fc",
        }
    }

    fn of_transformers(file: &FileBytes) -> Result<Self> {
        let fields: Fields = json::parse(file)?;
        let Fields { depths, hidden_sizes, .. } = &fields;
        if depths.len() != hidden_sizes.len() || depths.contains(&0) {
            return Err(damaged(file.name(), "`depths` must give each of `hidden_sizes` a block or more"));
        }
        if depths.len() > MAX_STAGES {
            return Err(unsupported(file.name(), format!("more stages than the limit of {MAX_STAGES}")));
        }
        Ok(Self { layout: Layout::Transformers, fields, classes: 0 })
    }

    fn of_timm(file: &FileBytes, name: &str) -> Result<Self> {
        /// These may change what is computed, and leave every tensor's name and shape as it was.
        #[derive(Deserialize)]
        struct Changes {
            model_args: Option<BTreeMap<String, IgnoredAny>>,
            global_pool: Option<String>,
        }

        let config = Self::named(name).map_err(|error| error.context(file.name()))?;
        let Changes { model_args, global_pool } = json::parse(file)?;
        let mut arguments = model_args.into_iter().flat_map(BTreeMap::into_keys);
        let argument = arguments.find(|key| key != "num_classes" && !key.starts_with("drop_"));
        match (argument, global_pool.filter(|pool| pool != "avg")) {
            (Some(key), _) => Err(unsupported(file.name(), format!("model_args {key:?} isn't supported"))),
            (_, Some(pool)) => Err(unsupported(file.name(), format!("global_pool {pool:?} isn't supported"))),
            (None, None) => Ok(config),
        }
    }
}
