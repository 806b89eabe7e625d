//! ResNet, in transformers' layout and in timm's.

mod block;
mod config;

use std::collections::BTreeMap;

use tallow_core::{LayerPath, PoolOptions, Result, Tensor, Tree, layer_span};
use tallow_io::ModelSource;
use tallow_nn::{Context, Linear, Module, Weights};

use block::{Block, Unit};
use config::Layout;
pub use config::ResNetConfig;

use crate::checkpoint::load_weights;
use crate::named::Named;

/// A residual network, from pixels `[batch, channels, height, width]` of any size to logits `[batch, classes]`.
///
/// Its tensors have the names of the checkpoint that it was made for.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_models::*;
/// # use tallow_nn::*;
/// let model = ResNet::new(&ResNetConfig::named("resnet18")?.with_classes(10), &Weights::random(0))?;
/// let pixels = Tensor::zeros([2, 3, 32, 32], DType::F32);
/// assert_eq!(model.forward(&pixels, &mut Context::inference()).shape()?, [2, 10]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone)]
pub struct ResNet {
    #[tree(flatten)]
    stem: Unit,
    #[tree(flatten)]
    stages: BTreeMap<String, Vec<Block>>,
    #[tree(flatten)]
    head: Named<Linear>,
    #[tree(static)]
    config: ResNetConfig,
    path: LayerPath,
}

impl ResNet {
    /// Loads a model that transformers or timm saved.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let files = source.into().open()?;
        let config = ResNetConfig::load(&files)?;
        Self::new(&config, &load_weights(&files, "")?).map_err(|error| error.context(files))
    }

    /// Builds the model from weights named as in its checkpoint.
    pub fn new(config: &ResNetConfig, weights: &Weights) -> Result<Self> {
        let fields = &config.fields;
        let stem = match config.layout {
            Layout::Transformers => {
                ["resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"]
            }
            Layout::Timm => ["conv1", "bn1"],
        };
        let mut width = fields.embedding_size;
        let stem = Unit::new(stem, [fields.num_channels, width], 7, 2, weights)?;
        let mut stages = BTreeMap::new();
        for (stage, (&depth, &outputs)) in fields.depths.iter().zip(&fields.hidden_sizes).enumerate() {
            let name = match config.layout {
                Layout::Transformers => format!("resnet.encoder.stages.{stage}.layers"),
                Layout::Timm => format!("layer{}", stage + 1),
            };
            let stride = if stage > 0 || fields.downsample_in_first_stage { 2 } else { 1 };
            let block = |index| {
                let (inputs, stride) = if index == 0 { (width, stride) } else { (outputs, 1) };
                Block::new(config, [inputs, outputs], stride, &weights.at(&name).at(index))
            };
            let blocks = (0..depth).map(block).collect::<Result<_>>()?;
            stages.insert(name, blocks);
            width = outputs;
        }
        let head = Named::load(weights, config.head_name(), |w| Linear::new(width, config.classes, w))?;
        Ok(Self { stem, stages, head, config: config.clone(), path: weights.path() })
    }

    /// The architecture and sizes.
    pub fn config(&self) -> &ResNetConfig {
        &self.config
    }

    /// What the head sees, `[batch, features]`: the mean of the last stage's output over its positions.
    pub fn features(&self, pixels: &Tensor, context: &mut Context) -> Tensor {
        let _span = layer_span!("resnet", &self.path);
        let x = self.config.fields.hidden_act.apply(&self.stem.forward(pixels, context));
        let x = x.max_pool2d(3, &PoolOptions::new().stride(2).padding(1));
        let x = self.stages.values().flatten().fold(x, |x, block| block.forward(&x, context));
        x.adaptive_avg_pool2d(1).flatten(1..)
    }
}

impl Module for ResNet {
    fn forward(&self, pixels: &Tensor, context: &mut Context) -> Tensor {
        self.head.forward(&self.features(pixels, context))
    }
}
