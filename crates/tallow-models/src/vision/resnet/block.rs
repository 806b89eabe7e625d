//! A residual block, and the convolutions that it is made of.

use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};
use tallow_nn::{BatchNorm, Context, Conv2d, Module, Weights};

use super::config::{BlockKind, Layout, ResNetConfig};
use crate::activation::Activation;
use crate::named::Named;

/// How many times narrower a bottleneck is inside.
const REDUCTION: usize = 4;

/// A convolution without a bias, and its batch norm.
#[derive(Tree, Clone)]
pub(super) struct Unit {
    #[tree(flatten)]
    conv: Named<Conv2d>,
    #[tree(flatten)]
    norm: Named<BatchNorm>,
}

impl Unit {
    pub fn new(
        [conv, norm]: [&'static str; 2],
        [inputs, outputs]: [usize; 2],
        kernel: usize,
        stride: usize,
        w: &Weights,
    ) -> Result<Self> {
        let conv = Named::load(w, conv, |w| {
            Ok(Conv2d::without_bias(inputs, outputs, [kernel; 2], w)?.stride(stride).padding(kernel / 2))
        })?;
        Ok(Self { conv, norm: Named::load(w, norm, |w| BatchNorm::new(outputs, w))? })
    }

    pub fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        self.norm.forward(&self.conv.forward(x), context)
    }
}

/// Two 3×3 convolutions, or one between two 1×1 ones, added to the block's input.
#[derive(Tree, Clone)]
pub(super) struct Block {
    #[tree(flatten)]
    first: Unit,
    #[tree(flatten)]
    second: Unit,
    #[tree(flatten)]
    third: Option<Unit>,
    /// Gives the input the output's shape, where they differ.
    #[tree(flatten)]
    shortcut: Option<Unit>,
    #[tree(static)]
    activation: Activation,
    path: LayerPath,
}

impl Block {
    pub fn new(config: &ResNetConfig, widths: [usize; 2], stride: usize, w: &Weights) -> Result<Self> {
        let [first, second, third, shortcut] = match config.layout {
            Layout::Transformers => [
                ["layer.0.convolution", "layer.0.normalization"],
                ["layer.1.convolution", "layer.1.normalization"],
                ["layer.2.convolution", "layer.2.normalization"],
                ["shortcut.convolution", "shortcut.normalization"],
            ],
            Layout::Timm => {
                [["conv1", "bn1"], ["conv2", "bn2"], ["conv3", "bn3"], ["downsample.0", "downsample.1"]]
            }
        };
        let [inputs, outputs] = widths;
        let (first, second, third) = match config.fields.layer_type {
            BlockKind::Basic => {
                (Unit::new(first, widths, 3, stride, w)?, Unit::new(second, [outputs; 2], 3, 1, w)?, None)
            }
            BlockKind::Bottleneck => {
                let inner = outputs / REDUCTION;
                let strides = if config.fields.downsample_in_bottleneck { [stride, 1] } else { [1, stride] };
                (
                    Unit::new(first, [inputs, inner], 1, strides[0], w)?,
                    Unit::new(second, [inner; 2], 3, strides[1], w)?,
                    Some(Unit::new(third, [inner, outputs], 1, 1, w)?),
                )
            }
        };
        let changes_shape = inputs != outputs || stride != 1;
        let shortcut = changes_shape.then(|| Unit::new(shortcut, widths, 1, stride, w)).transpose()?;
        Ok(Self { first, second, third, shortcut, activation: config.fields.hidden_act, path: w.path() })
    }

    pub fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let _span = layer_span!("block", &self.path);
        let residual = self.shortcut.as_ref().map_or_else(|| x.clone(), |unit| unit.forward(x, context));
        let mut branch = self.first.forward(x, context);
        for unit in std::iter::once(&self.second).chain(&self.third) {
            // As in transformers, the configured activation comes only after the sum.
            branch = unit.forward(&branch.relu(), context);
        }
        self.activation.apply(&(branch + residual))
    }
}
