//! The vision transformer, in transformers' layout.

use serde::Deserialize;
use tallow_core::{Error, ErrorKind, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_io::{ModelFiles, ModelSource};
use tallow_nn::{Context, Conv2d, Init, LayerNorm, Linear, Module, Weights};

use super::config::{Architecture, Summary};
use crate::activation::Activation;
use crate::checkpoint::load_weights;
use crate::errors::damaged;
use crate::json;
use crate::projections::{Projections, head_depth};

/// The sizes of a [`VisionTransformer`].
#[derive(Clone, Debug, PartialEq)]
pub struct VisionTransformerConfig {
    fields: Fields,
    classes: usize,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default)]
struct Fields {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    hidden_act: Activation,
    layer_norm_eps: f64,
    qkv_bias: bool,
    num_channels: usize,
    image_size: Sides,
    patch_size: Sides,
}

/// ViT-Base, whose values transformers may leave out of the file.
impl Default for Fields {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_attention_heads: 12,
            num_hidden_layers: 12,
            hidden_act: Activation::Gelu,
            layer_norm_eps: 1e-12,
            qkv_bias: true,
            num_channels: 3,
            image_size: Sides::Square(224),
            patch_size: Sides::Square(16),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(untagged, expecting = "a size must be a number of pixels, or a height and a width")]
enum Sides {
    Square(u16),
    Each([u16; 2]),
}

impl Sides {
    fn get(self) -> [usize; 2] {
        match self {
            Self::Square(side) => [side.into(); 2],
            Self::Each(sides) => sides.map(usize::from),
        }
    }
}

impl VisionTransformerConfig {
    /// Reads the model's `config.json`.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let file = files.get("config.json")?;
        let Summary { architecture, classes, .. } = Summary::parse(&file)?;
        if !matches!(&architecture, Architecture::Transformers(kind) if kind == "vit") {
            return Err(architecture.refused(&file, "transformers' vit"));
        }
        let fields: Fields = json::parse(&file)?;
        head_depth(fields.hidden_size, fields.num_attention_heads)
            .map_err(|cause| damaged(file.name(), cause))?;
        if fields.patch_size.get().contains(&0) {
            return Err(damaged(file.name(), "the patches have no pixels"));
        }
        Ok(Self { fields, classes })
    }

    /// The same with a head of this many outputs.
    #[must_use]
    pub fn with_classes(self, classes: usize) -> Self {
        Self { classes, ..self }
    }

    /// The name of the head's layer, for [`Weights::with_fresh`].
    pub fn head_name(&self) -> &'static str {
        "classifier"
    }

    /// The height and width of the images that the model takes.
    pub fn image_size(&self) -> [usize; 2] {
        self.fields.image_size.get()
    }

    fn norm(&self, w: &Weights) -> Result<LayerNorm> {
        LayerNorm::new(self.fields.hidden_size, self.fields.layer_norm_eps, w)
    }
}

/// ViT, from pixels `[batch, channels, height, width]` of the model's own size to logits `[batch, classes]`.
///
/// Its tensors have the names of transformers' checkpoints. It has no dropout.
///
/// ```no_run
/// # use tallow_core::*;
/// # use tallow_models::*;
/// # use tallow_nn::*;
/// let model = VisionTransformer::load("google/vit-base-patch16-224")?;
/// let pixels = Tensor::zeros([2, 3, 224, 224], DType::F32);
/// assert_eq!(model.forward(&pixels, &mut Context::inference()).shape()?, [2, 1000]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone)]
pub struct VisionTransformer {
    #[tree(rename = "vit.embeddings")]
    embeddings: Embeddings,
    #[tree(rename = "vit.encoder.layer")]
    blocks: Vec<Block>,
    #[tree(rename = "vit.layernorm")]
    norm: LayerNorm,
    classifier: Linear,
    #[tree(static)]
    config: VisionTransformerConfig,
    path: LayerPath,
}

impl VisionTransformer {
    /// Loads a model that transformers saved.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let files = source.into().open()?;
        let config = VisionTransformerConfig::load(&files)?;
        Self::new(&config, &load_weights(&files, "")?).map_err(|error| error.context(files))
    }

    /// Builds the model from weights named as in transformers' checkpoints.
    pub fn new(config: &VisionTransformerConfig, weights: &Weights) -> Result<Self> {
        let (fields, w) = (&config.fields, weights.at("vit"));
        let block = |index| Block::new(config, &w.at("encoder.layer").at(index));
        Ok(Self {
            embeddings: Embeddings::new(fields, &w.at("embeddings"))?,
            blocks: (0..fields.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: config.norm(&w.at("layernorm"))?,
            classifier: Linear::new(fields.hidden_size, config.classes, &weights.at(config.head_name()))?,
            config: config.clone(),
            path: w.path(),
        })
    }

    /// The sizes.
    pub fn config(&self) -> &VisionTransformerConfig {
        &self.config
    }

    /// What the head sees, `[batch, features]`: the class token's last hidden state.
    pub fn features(&self, pixels: &Tensor) -> Tensor {
        let _span = layer_span!("vit", &self.path);
        let [height, width] = self.config.image_size();
        let [_, _, rows, columns] = pixels.dims();
        // Another size with as many patches would run, with every position wrong.
        if let (Ok(rows), Ok(columns)) = (rows.get(), columns.get())
            && [rows, columns] != [height as i64, width as i64]
        {
            let cause = format!("the model takes {height} rows of {width} pixels, not {rows} of {columns}");
            return Error::new(ErrorKind::Shape, cause).into();
        }
        let x = self.blocks.iter().fold(self.embeddings.forward(pixels), |x, block| block.forward(&x));
        self.norm.forward(&x.narrow(1, 0, 1).squeeze(1))
    }
}

impl Module for VisionTransformer {
    fn forward(&self, pixels: &Tensor, _: &mut Context) -> Tensor {
        self.classifier.forward(&self.features(pixels))
    }
}

/// Makes a token of each patch, after the class token.
#[derive(Tree, Clone)]
struct Embeddings {
    cls_token: Tensor,
    position_embeddings: Tensor,
    #[tree(rename = "patch_embeddings.projection")]
    projection: Conv2d,
}

impl Embeddings {
    fn new(fields: &Fields, w: &Weights) -> Result<Self> {
        let (image, patch, hidden) = (fields.image_size.get(), fields.patch_size.get(), fields.hidden_size);
        let tokens =
            |name, count| w.get_or_init(name, [1, count, hidden], Init::Normal { mean: 0.0, std: 0.02 });
        let projection =
            Conv2d::new(fields.num_channels, hidden, patch, &w.at("patch_embeddings.projection"))?;
        Ok(Self {
            cls_token: tokens("cls_token", 1)?,
            position_embeddings: tokens(
                "position_embeddings",
                1 + image[0] / patch[0] * (image[1] / patch[1]),
            )?,
            projection: projection.stride(patch),
        })
    }

    fn forward(&self, pixels: &Tensor) -> Tensor {
        let patches = self.projection.forward(pixels).permute([0, 2, 3, 1]).flatten(1..3);
        let class = self.cls_token.broadcast_to((patches.dim(0), 1, patches.dim(2)));
        Tensor::concat(&[class, patches], 1) + &self.position_embeddings
    }
}

/// Self-attention, then a feed-forward net. Unlike BERT's, each normalises its input and not the sum after it.
#[derive(Tree, Clone)]
struct Block {
    layernorm_before: LayerNorm,
    #[tree(flatten)]
    attention: Projections,
    layernorm_after: LayerNorm,
    #[tree(rename = "intermediate.dense")]
    up: Linear,
    #[tree(static)]
    activation: Activation,
    #[tree(rename = "output.dense")]
    down: Linear,
    path: LayerPath,
}

impl Block {
    fn new(config: &VisionTransformerConfig, w: &Weights) -> Result<Self> {
        let Fields { hidden_size: hidden, intermediate_size: inner, qkv_bias, .. } = config.fields;
        let projections = [
            ("attention.attention.query", qkv_bias),
            ("attention.attention.key", qkv_bias),
            ("attention.attention.value", qkv_bias),
            ("attention.output.dense", true),
        ];
        Ok(Self {
            layernorm_before: config.norm(&w.at("layernorm_before"))?,
            attention: Projections::new(hidden, config.fields.num_attention_heads, projections, w)?,
            layernorm_after: config.norm(&w.at("layernorm_after"))?,
            up: Linear::new(hidden, inner, &w.at("intermediate.dense"))?,
            activation: config.fields.hidden_act,
            down: Linear::new(inner, hidden, &w.at("output.dense"))?,
            path: w.path(),
        })
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("block", &self.path);
        let x = self.attention.attend_to_self(&self.layernorm_before.forward(x)) + x;
        self.down.forward(&self.activation.apply(&self.up.forward(&self.layernorm_after.forward(&x)))) + x
    }
}
