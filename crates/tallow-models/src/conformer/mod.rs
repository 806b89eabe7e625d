//! The conformer speech encoder, in NVIDIA's FastConformer form and in Phi-4-multimodal's.

mod attention;
mod block;
mod config;
mod convolution;
mod ctc;
mod fields;
#[cfg(feature = "audio")]
mod recognizer;

use tallow_core::internal::op;
use tallow_core::{Dim, Group, LayerPath, Result, Tensor, Tree, layer_span};
use tallow_io::ModelSource;
use tallow_nn::{Context, ConvSubsampling, Dropout, Init, Module, Weights};

use attention::{DistanceBias, Positions};
use block::Block;
pub use config::ConformerConfig;
use config::Form;
pub use ctc::{ConformerCtc, CtcToken};
#[cfg(feature = "audio")]
pub(crate) use recognizer::Parakeet;

use crate::checkpoint::load_weights;
use crate::named::Named;

/// Phi-4's blocks see a recording in separate parts of this many frames.
const PHI4_PART: usize = 500;

/// A speech encoder, from `[batch, time, bands]` log-mel features to `[batch, time / factor, width]`.
///
/// Its tensors have the names of transformers' `ParakeetEncoder` or `Phi4MultimodalAudioModel`.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_models::*;
/// # use tallow_nn::*;
/// let mut config = ConformerConfig::fast_conformer();
/// (config.width, config.inner_width, config.layers, config.subsampling_channels) = (32, 64, 2, 8);
/// let encoder = Conformer::new(&config, &Weights::random(0))?;
/// let encode = compile(|x: Tensor| encoder.forward(&x, &mut Context::inference())).dynamic_axis("", 1, "time");
/// assert_eq!(encode.call(Tensor::ones([1, 100, 80], DType::F32))?.shape()?, [1, 13, 32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone)]
pub struct Conformer {
    #[tree(rename = "encoder_embedding")]
    standardiser: Option<Standardiser>,
    #[tree(flatten)]
    subsampling: Named<ConvSubsampling>,
    #[tree(rename = "relative_attention_bias_layer")]
    distance_bias: Option<DistanceBias>,
    #[tree(flatten)]
    blocks: Named<Vec<Block>>,
    #[tree(static)]
    config: ConformerConfig,
    path: LayerPath,
}

impl Conformer {
    /// Loads the encoder of a Parakeet or Phi-4-multimodal model in transformers' layout, without the rest.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::load_sharded(source, &Group::alone())
    }

    /// Like [`load`](Self::load), with the blocks spread over the ranks of `group`, who must then make the same calls.
    pub fn load_sharded(source: impl Into<ModelSource>, group: &Group) -> Result<Self> {
        let files = source.into().open()?;
        let config = ConformerConfig::load(&files)?;
        let weights = config.encoder_weights(&load_weights(&files, "")?.with_group(group));
        Self::new(&config, &weights).map_err(|error| error.context(files))
    }

    /// Builds the encoder from weights named as in transformers' model of its form.
    pub fn new(config: &ConformerConfig, weights: &Weights) -> Result<Self> {
        config.check()?;
        let (phi4, subsampling, blocks) = match config.form {
            Form::Fast(_) => (None, "subsampling", "layers"),
            Form::Phi4(form) => (Some(form), "embed", "encoders"),
        };
        let heads = config.split_heads(weights)?;
        let standardiser = |_| Standardiser::new(config.bands, &weights.at("encoder_embedding"));
        let bias = |form| DistanceBias::new(form, &heads, &weights.at("relative_attention_bias_layer"));
        let stack = |w: &Weights| (0..config.layers).map(|index| Block::new(config, &w.at(index))).collect();
        Ok(Self {
            standardiser: phi4.map(standardiser).transpose()?,
            subsampling: Named::load(weights, subsampling, |w| {
                ConvSubsampling::new(&config.subsampling(), w)
            })?,
            distance_bias: phi4.map(bias).transpose()?,
            blocks: Named::load(weights, blocks, stack)?,
            config: config.clone(),
            path: weights.path(),
        })
    }

    /// The form and sizes.
    pub fn config(&self) -> &ConformerConfig {
        &self.config
    }

    /// Encodes clips that are padded at their ends: `mask` is `[batch, time]`, and false or 0 there.
    ///
    /// In inference each clip gives the frames that it gives alone. The `[batch, time']` mask that comes back
    /// is true for them, and the others mean nothing.
    #[track_caller]
    pub fn forward_masked(
        &self,
        features: &Tensor,
        mask: &Tensor,
        context: &mut Context,
    ) -> (Tensor, Tensor) {
        let _span = layer_span!("conformer", &self.path);
        let (x, is_speech) = self.subsampling.forward_masked(&self.standardised(features), mask);
        let is_speech = is_speech.squeeze(1);
        (op("conformer", || Ok(self.encode(x, Some(is_speech.clone()), context))), is_speech)
    }

    fn standardised(&self, features: &Tensor) -> Tensor {
        match &self.standardiser {
            Some(Standardiser { global_mean, global_invstd }) => (features - global_mean) * global_invstd,
            None => features.clone(),
        }
    }

    fn encode(&self, x: Tensor, is_speech: Option<Tensor>, context: &mut Context) -> Tensor {
        let Form::Fast(form) = self.config.form else { return self.encode_in_parts(x, is_speech, context) };
        let ConformerConfig { width, dropout, .. } = self.config;
        let x = if form.scales_input { x * (width as f64).sqrt() } else { x };
        let distances = Positions::sinusoids(x.dim(1), width, x.dtype());
        self.run_blocks(Dropout::new(dropout).forward(&x, context), Some(distances), is_speech, context)
    }

    /// Makes each part of a long recording an example of the batch.
    fn encode_in_parts(&self, x: Tensor, is_speech: Option<Tensor>, context: &mut Context) -> Tensor {
        let [batch, time, width] = x.dims();
        let (parts, length) = (time.div_ceil(PHI4_PART), time.min(PHI4_PART));
        let (zero, padding) = (Dim::from(0), parts * length - time);
        let is_speech = match is_speech {
            Some(given) => Some(given.pad(&[(zero, padding)], 0)),
            None if padding == zero => None,
            None => Some(Tensor::arange(parts * length).lt(time).broadcast_to([batch, parts * length])),
        };
        let is_speech = is_speech.map(|whole| whole.reshape([batch * parts, length]));
        let x = x.pad(&[(zero, padding), (zero, zero)], 0).reshape([batch * parts, length, width]);
        self.run_blocks(x, None, is_speech, context)
            .reshape([batch, parts * length, width])
            .narrow(1, 0, time)
    }

    fn run_blocks(
        &self,
        x: Tensor,
        distances: Option<Tensor>,
        is_speech: Option<Tensor>,
        context: &mut Context,
    ) -> Tensor {
        let hidden =
            is_speech.iter().map(|seen| seen.unsqueeze(1).unsqueeze(1).select(0.0, f64::NEG_INFINITY));
        let biases = hidden.chain(self.distance_bias.iter().map(|bias| bias.forward(x.dim(1))));
        let positions = Positions { distances, bias: biases.reduce(|sum, term| sum + term) };
        self.blocks.iter().fold(x, |x, block| block.forward(x, &positions, is_speech.as_ref(), context))
    }
}

impl Module for Conformer {
    fn forward(&self, features: &Tensor, context: &mut Context) -> Tensor {
        let _span = layer_span!("conformer", &self.path);
        let x = self.subsampling.forward(&self.standardised(features));
        op("conformer", || Ok(self.encode(x, None, context)))
    }
}

/// Each band's mean and inverse deviation over Phi-4's training data. They aren't trained.
#[derive(Tree, Clone)]
struct Standardiser {
    global_mean: Tensor,
    global_invstd: Tensor,
}

impl Standardiser {
    fn new(bands: usize, w: &Weights) -> Result<Self> {
        let fixed = |name, value| w.get_or_init(name, [bands], Init::Constant(value)).map(|x| x.frozen(true));
        Ok(Self { global_mean: fixed("global_mean", 0.0)?, global_invstd: fixed("global_invstd", 1.0)? })
    }
}
