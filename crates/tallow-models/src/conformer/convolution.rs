//! The part of a block that mixes neighbouring frames: a gate, then a depthwise convolution over time.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{Activation, BatchNorm, Context, Conv1d, Init, Module, Split, Weights};

use super::config::{ConformerConfig, Fast, Form, Phi4};
use crate::named::Named;

#[derive(Tree, Clone)]
pub(super) struct Convolution {
    #[tree(flatten)]
    up: Named<Pointwise>,
    #[tree(rename = "glu")]
    shifts: Option<Shifts>,
    #[tree(static)]
    gate: Activation,
    #[tree(flatten)]
    depthwise: Named<Conv1d>,
    #[tree(flatten)]
    after: AfterDepthwise,
    #[tree(static)]
    activation: Activation,
    #[tree(flatten)]
    down: Named<Pointwise>,
    path: LayerPath,
}

/// Phi-4's second bias for each half of the gate's input, as `[1, width, 1]`.
#[derive(Tree, Clone)]
struct Shifts {
    b1: Tensor,
    b2: Tensor,
}

#[derive(Tree, Clone)]
enum AfterDepthwise {
    Normalise(#[tree(rename = "norm")] BatchNorm),
    Mix(#[tree(rename = "dw_sep_conv_1d.pw_conv")] Pointwise),
}

impl Convolution {
    pub fn new(config: &ConformerConfig, w: &Weights) -> Result<Self> {
        match config.form {
            Form::Fast(form) => Self::centred(config, form, w),
            Form::Phi4(form) => Self::causal(config, form, w),
        }
    }

    fn centred(config: &ConformerConfig, form: Fast, w: &Weights) -> Result<Self> {
        let ConformerConfig { width, kernel, activation, .. } = *config;
        let has_bias = form.has_conv_bias;
        let depthwise =
            |w: &Weights| Ok(Conv1d::grouped(width, width, [kernel], width, has_bias, w)?.same_padding());
        Ok(Self {
            up: Named::load(w, "pointwise_conv1", |w| Pointwise::new(width, 2 * width, has_bias, w))?,
            shifts: None,
            gate: Activation::Sigmoid,
            depthwise: Named::load(w, "depthwise_conv", depthwise)?,
            after: AfterDepthwise::Normalise(BatchNorm::new(width, &w.at("norm"))?),
            activation,
            down: Named::load(w, "pointwise_conv2", |w| Pointwise::new(width, width, has_bias, w))?,
            path: w.path(),
        })
    }

    fn causal(config: &ConformerConfig, form: Phi4, w: &Weights) -> Result<Self> {
        let (width, kernel, inner) = (config.width, config.kernel, config.width * form.depthwise_multiplier);
        let shift = |name| w.at("glu").get_or_init(name, [1, width, 1], Init::Constant(0.0));
        let depthwise = |w: &Weights| {
            Ok(Conv1d::grouped(width, inner, [kernel], width, true, w)?.uneven_padding(kernel - 1, 0))
        };
        Ok(Self {
            up: Named::load(w, "glu.ext_pw_conv_1d", |w| Pointwise::new(width, 2 * width, true, w))?,
            shifts: Some(Shifts { b1: shift("b1")?, b2: shift("b2")? }),
            gate: form.gate,
            depthwise: Named::load(w, "dw_sep_conv_1d.dw_conv", depthwise)?,
            after: AfterDepthwise::Mix(Pointwise::new(inner, width, true, &w.at("dw_sep_conv_1d.pw_conv"))?),
            activation: form.conv_activation,
            down: Named::load(w, "ext_pw_conv_1d", |w| Pointwise::new(width, width, true, w))?,
            path: w.path(),
        })
    }

    /// `x` is `[batch, time, width]`, and `is_speech` is `[batch, time]`.
    pub fn forward(&self, x: &Tensor, is_speech: Option<&Tensor>, context: &mut Context) -> Tensor {
        let _span = layer_span!("conformer_convolution", &self.path);
        let mut x = self.up.forward(x);
        if let Some(Shifts { b1, b2 }) = &self.shifts {
            x += Tensor::concat(&[b1, b2], 1).flatten(..);
        }
        let [values, gates] = x.chunk(-1);
        x = values * self.gate.forward(&gates);
        if let Some(is_speech) = is_speech {
            x = &x * is_speech.unsqueeze(2).cast(x.dtype());
        }
        x = self.depthwise.forward(&x.t());
        x = match &self.after {
            AfterDepthwise::Normalise(norm) => self.activation.forward(&norm.forward(&x, context)).t(),
            AfterDepthwise::Mix(mix) => self.activation.forward(&mix.forward(&x.t())),
        };
        self.down.forward(&x)
    }
}

/// A linear layer over `[.., inputs]` that files store as a convolution of one frame.
///
/// Each rank holds some of its outputs, and all get the whole result.
#[derive(Tree, Clone)]
pub(super) struct Pointwise {
    #[tree(flatten)]
    layer: Conv1d,
    #[tree(static)]
    outputs: Split,
}

impl Pointwise {
    pub fn new(inputs: usize, outputs: usize, has_bias: bool, w: &Weights) -> Result<Self> {
        let split = Split::even(outputs, w.group());
        Ok(Self {
            layer: Conv1d::grouped(inputs, outputs, [1], 1, has_bias, &w.split(&split, 0))?,
            outputs: split,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        let product = self.outputs.group().sum_gradients(x).matmul(&self.layer.weight().squeeze(2).t());
        self.outputs.gather(&self.layer.bias().into_iter().fold(product, |product, bias| product + bias))
    }
}
