//! A conformer's sizes and settings, and the `config.json` that transformers keeps them in.

use serde_json::Value;
use tallow_core::Result;
use tallow_io::ModelFiles;
use tallow_nn::{Activation, Split, SubsamplingOptions, Weights};

use super::fields::Fields;
use crate::activation::Activation as NamedActivation;
use crate::errors::{invalid, unsupported};
use crate::json;
use crate::projections::head_depth;

/// The largest of any size. It keeps their products far from overflow.
const MAX_SIZE: usize = 1 << 20;

/// The sizes of a [`Conformer`](crate::Conformer), and which of the two published forms it has.
///
/// ```
/// # use tallow_models::ConformerConfig;
/// let mut config = ConformerConfig::fast_conformer();
/// (config.width, config.inner_width, config.layers) = (512, 2048, 17);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConformerConfig {
    /// The features of an input frame.
    pub bands: usize,
    /// How many input frames make an output frame: 2, 4, 8 or a higher power of two.
    pub subsampling_factor: usize,
    /// The channels of the subsampling's convolutions.
    pub subsampling_channels: usize,
    /// The features of an output frame.
    pub width: usize,
    /// The features inside a feed-forward part.
    pub inner_width: usize,
    /// The number of blocks.
    pub layers: usize,
    /// The number of attention heads, which divides the width.
    pub heads: usize,
    /// How many frames a block's convolution covers. It is odd in a FastConformer.
    pub kernel: usize,
    /// The dropout after the subsampling in a FastConformer, and after each feed-forward and convolution part
    /// in Phi-4's form.
    pub dropout: f64,
    /// The dropout inside a feed-forward part.
    pub inner_dropout: f64,
    pub(super) subsampling_activation: Activation,
    pub(super) activation: Activation,
    pub(super) form: Form,
    /// What was read, so that a saved model keeps the settings that aren't fields here.
    source: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Fast(Fast),
    Phi4(Phi4),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fast {
    pub has_linear_bias: bool,
    pub has_conv_bias: bool,
    pub scales_input: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Phi4 {
    pub gate: Activation,
    pub conv_activation: Activation,
    pub depthwise_multiplier: usize,
    pub max_distance: usize,
    pub is_symmetric: bool,
}

impl ConformerConfig {
    pub(super) fn has_linear_bias(&self) -> bool {
        !matches!(self.form, Form::Fast(form) if !form.has_linear_bias)
    }

    /// The heads that each rank of the weights' group has.
    pub(super) fn split_heads(&self, weights: &Weights) -> Result<Split> {
        Split::heads(self.heads, self.heads, weights.group()).map(|[heads, _]| heads)
    }

    /// NVIDIA's FastConformer, with the sizes of Parakeet CTC 0.6B.
    pub fn fast_conformer() -> Self {
        Self::read_fast(Fields::default()).expect("the defaults are sound")
    }

    /// Phi-4-multimodal's audio encoder, with its sizes.
    pub fn phi4() -> Self {
        Self::read_phi4(Fields::default()).expect("the defaults are sound")
    }

    /// Reads the `config.json` of either encoder, or of a model around one, in transformers' layout.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let file = files.get("config.json")?;
        let fields: Fields = json::parse(&file)?;
        Self::read(&fields).map_err(|error| error.context(file.name()))
    }

    /// The encoder's part of a checkpoint's `weights`, which a larger model pushes under a prefix.
    pub(crate) fn encoder_weights(&self, weights: &Weights) -> Weights {
        let (prefix, first) = match self.form {
            Form::Fast(_) => ("encoder", "subsampling.layers.0.weight"),
            Form::Phi4(_) => ("model.embed_tokens_extend.audio_embed.encoder", "embed.conv.0.weight"),
        };
        if weights.at(prefix).contains(first) { weights.at(prefix) } else { weights.clone() }
    }

    /// The options of the encoder's front end.
    pub fn subsampling(&self) -> SubsamplingOptions {
        let options = SubsamplingOptions::new(
            self.bands,
            self.width,
            self.subsampling_channels,
            self.subsampling_factor,
        )
        .activation(self.subsampling_activation);
        if let Form::Fast(_) = self.form { options.parakeet_names() } else { options }
    }

    fn read(fields: &Fields) -> Result<Self> {
        let config = match fields.get("model_type", String::new())?.as_str() {
            "parakeet_ctc" => Self::read_fast(fields.get("encoder_config", Fields::default())?)?,
            "parakeet_encoder" => Self::read_fast(fields.clone())?,
            "phi4_multimodal" => Self::read_phi4(fields.get("audio_config", Fields::default())?)?,
            "phi4_multimodal_audio" => Self::read_phi4(fields.clone())?,
            other => {
                let known = "parakeet_ctc, parakeet_encoder, phi4_multimodal and phi4_multimodal_audio";
                return Err(unsupported("model_type", format!("`{other}` isn't one of {known}")));
            }
        };
        config.check().map(|()| config)
    }

    fn read_fast(fields: Fields) -> Result<Self> {
        let heads = fields.get("num_attention_heads", 8)?;
        fields.expect("num_key_value_heads", heads)?;
        fields.expect("subsampling_conv_kernel_size", 3)?;
        fields.expect("subsampling_conv_stride", 2)?;
        Ok(Self {
            bands: fields.get("num_mel_bins", 80)?,
            subsampling_factor: fields.get("subsampling_factor", 8)?,
            subsampling_channels: fields.get("subsampling_conv_channels", 256)?,
            width: fields.get("hidden_size", 1024)?,
            inner_width: fields.get("intermediate_size", 4096)?,
            layers: fields.get("num_hidden_layers", 24)?,
            heads,
            kernel: fields.get("conv_kernel_size", 9)?,
            dropout: fields.get("dropout", 0.1)?,
            inner_dropout: fields.get("activation_dropout", 0.1)?,
            subsampling_activation: fields.activation("subsampler_hidden_act", NamedActivation::Relu)?,
            activation: fields.activation("hidden_act", NamedActivation::Silu)?,
            form: Form::Fast(Fast {
                has_linear_bias: fields.get("attention_bias", true)?,
                has_conv_bias: fields.get("convolution_bias", true)?,
                scales_input: fields.get("scale_input", true)?,
            }),
            source: fields,
        })
    }

    fn read_phi4(fields: Fields) -> Result<Self> {
        let (width, dropout) = (fields.get("hidden_size", 1024)?, fields.get("dropout_rate", 0.0)?);
        fields.expect("ext_pw_out_channel", width)?;
        fields.expect("depthwise_separable_out_channel", width)?;
        fields.expect("chunk_size", -1)?;
        Ok(Self {
            bands: fields.get("input_size", 80)?,
            subsampling_factor: fields.get("time_reduction", 8)?,
            subsampling_channels: fields.get("nemo_conv_channels", 1024)?,
            width,
            inner_width: fields.get("intermediate_size", 1536)?,
            layers: fields.get("num_blocks", 24)?,
            heads: fields.get("num_attention_heads", 16)?,
            kernel: fields.get("kernel_size", 3)?,
            dropout,
            inner_dropout: dropout,
            subsampling_activation: fields.activation("nemo_activation", NamedActivation::Relu)?,
            activation: fields.activation("activation", NamedActivation::Silu)?,
            form: Form::Phi4(Phi4 {
                gate: fields.activation("conv_glu_type", NamedActivation::Silu)?,
                conv_activation: fields.activation("conv_activation", NamedActivation::Silu)?,
                depthwise_multiplier: fields.get("depthwise_multiplier", 1)?,
                max_distance: fields.get("bias_max_distance", 1000)?,
                is_symmetric: fields.get("bias_symmetric", false)?,
            }),
            source: fields,
        })
    }

    /// A FastConformer's fields as transformers reads them.
    pub(super) fn to_parakeet_json(&self) -> Value {
        let sizes = [
            ("num_mel_bins", self.bands),
            ("subsampling_factor", self.subsampling_factor),
            ("subsampling_conv_channels", self.subsampling_channels),
            ("hidden_size", self.width),
            ("intermediate_size", self.inner_width),
            ("num_hidden_layers", self.layers),
            ("num_attention_heads", self.heads),
            ("num_key_value_heads", self.heads),
            ("conv_kernel_size", self.kernel),
        ];
        let mut fields = self.source.0.clone();
        fields.insert("model_type".into(), "parakeet_encoder".into());
        fields.extend(sizes.map(|(name, size)| (name.into(), size.into())));
        fields.insert("dropout".into(), self.dropout.into());
        fields.insert("activation_dropout".into(), self.inner_dropout.into());
        fields.into()
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { bands, subsampling_factor, width, inner_width, heads, kernel, .. } = *self;
        let mut sizes =
            vec![bands, subsampling_factor, self.subsampling_channels, width, inner_width, kernel];
        if let Form::Phi4(Phi4 { depthwise_multiplier, max_distance, .. }) = self.form {
            sizes.extend([depthwise_multiplier, max_distance]);
        }
        if let Some(size) = sizes.iter().find(|size| !(1..=MAX_SIZE).contains(size)) {
            return Err(invalid(format!(
                "a conformer's sizes must be from 1 to {MAX_SIZE}, and one is {size}"
            )));
        }
        head_depth(width, heads).map_err(invalid)?;
        if matches!(self.form, Form::Fast(_)) && (kernel % 2 == 0 || width % 2 == 1) {
            let cause =
                format!("a FastConformer needs an odd kernel and an even width, not {kernel} and {width}");
            return Err(invalid(cause));
        }
        Ok(())
    }
}
