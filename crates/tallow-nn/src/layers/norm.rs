//! Norms whose statistics come from one example.

use tallow_core::internal::op;
use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};

use crate::checks::{ensure, sizes};
use crate::module::stateless_modules;
use crate::{Init, Weights};

/// Gives each vector mean 0 and variance 1, then a learned scale and shift.
#[derive(Tree, Clone, Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Option<Tensor>,
    #[tree(static)]
    eps: f64,
    path: LayerPath,
}

impl LayerNorm {
    /// Takes `weight` and `bias` from `weights`, or `gamma` and `beta` as the first BERT checkpoints name them.
    pub fn new(width: usize, eps: f64, weights: &Weights) -> Result<LayerNorm> {
        let (scale, shift) = if weights.contains("gamma") { ("gamma", "beta") } else { ("weight", "bias") };
        let weight = weights.get_or_init(scale, [width], Init::ONES)?;
        let bias = Some(weights.get_or_init(shift, [width], Init::ZEROS)?);
        Ok(LayerNorm { weight, bias, eps, path: weights.path() })
    }

    /// Takes only `weight` from `weights`.
    pub fn without_bias(width: usize, eps: f64, weights: &Weights) -> Result<LayerNorm> {
        Ok(LayerNorm {
            weight: weights.get_or_init("weight", [width], Init::ONES)?,
            bias: None,
            eps,
            path: weights.path(),
        })
    }

    /// Normalises `[.., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("layer_norm", &self.path);
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Gives each vector a root mean square of 1, then a learned scale.
#[derive(Tree, Clone, Debug)]
pub struct RmsNorm {
    weight: Tensor,
    #[tree(static)]
    eps: f64,
    path: LayerPath,
}

impl RmsNorm {
    /// Takes `weight` from `weights`.
    pub fn new(width: usize, eps: f64, weights: &Weights) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: weights.get_or_init("weight", [width], Init::ONES)?, eps, path: weights.path() })
    }

    /// Normalises `[.., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("rms_norm", &self.path);
        x.rms_norm(Some(&self.weight), self.eps)
    }
}

/// Gives each group of an example's channels mean 0 and variance 1, then each channel a learned scale and shift.
#[derive(Tree, Clone, Debug)]
pub struct GroupNorm {
    #[tree(flatten)]
    affine: Option<Affine>,
    #[tree(static)]
    groups: usize,
    #[tree(static)]
    channels: usize,
    #[tree(static)]
    eps: f64,
    path: LayerPath,
}

impl GroupNorm {
    /// Takes `weight` and `bias` from `weights`.
    pub fn new(groups: usize, channels: usize, eps: f64, weights: &Weights) -> Result<GroupNorm> {
        let norm = GroupNorm::without_affine(groups, channels, eps, weights)?;
        Ok(GroupNorm { affine: Some(Affine::new(channels, weights)?), ..norm })
    }

    /// A norm with nothing to learn.
    pub fn without_affine(groups: usize, channels: usize, eps: f64, weights: &Weights) -> Result<GroupNorm> {
        let splits = channels.checked_rem(groups) == Some(0);
        ensure!(splits, InvalidInput, "{channels} channels don't split into {groups} groups");
        Ok(GroupNorm { affine: None, groups, channels, eps, path: weights.path() })
    }

    /// Normalises `[batch, channels, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("group_norm", &self.path);
        op("group_norm", || self.normalize(x))
    }

    fn normalize(&self, x: &Tensor) -> Result<Tensor> {
        expect_channels(x, self.channels)?;
        let grouped = x.unflatten(1, [self.groups, self.channels / self.groups]).flatten(2..);
        let normal = grouped.layer_norm(None, None, self.eps).reshape(x.all_dims());
        let Some(Affine { weight, bias }) = &self.affine else { return Ok(normal) };
        Ok(&normal * per_channel(weight, &normal) + per_channel(bias, &normal))
    }
}

/// A [`GroupNorm`] with a group for each channel.
#[derive(Tree, Clone, Debug)]
pub struct InstanceNorm(GroupNorm);

impl InstanceNorm {
    /// Takes `weight` and `bias` from `weights`, like PyTorch's with `affine=True`.
    pub fn new(channels: usize, eps: f64, weights: &Weights) -> Result<InstanceNorm> {
        GroupNorm::new(channels, channels, eps, weights).map(InstanceNorm)
    }

    /// A norm with nothing to learn, which is PyTorch's default.
    pub fn without_affine(channels: usize, eps: f64, weights: &Weights) -> Result<InstanceNorm> {
        GroupNorm::without_affine(channels, channels, eps, weights).map(InstanceNorm)
    }

    /// Normalises `[batch, channels, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("instance_norm", &self.0.path);
        op("instance_norm", || self.0.normalize(x))
    }
}

stateless_modules!(LayerNorm, RmsNorm, GroupNorm, InstanceNorm);

/// A scale and a shift for each channel.
#[derive(Tree, Clone, Debug)]
pub(super) struct Affine {
    pub weight: Tensor,
    pub bias: Tensor,
}

impl Affine {
    pub fn new(channels: usize, weights: &Weights) -> Result<Affine> {
        let weight = weights.get_or_init("weight", [channels], Init::ONES)?;
        Ok(Affine { weight, bias: weights.get_or_init("bias", [channels], Init::ZEROS)? })
    }
}

pub(super) fn expect_channels(x: &Tensor, channels: usize) -> Result<()> {
    let shape = sizes(x)?;
    let fits = shape.len() >= 2 && shape[1].size()? == channels;
    ensure!(fits, Shape, "the input {shape:?} isn't [batch, {channels}, ..]");
    Ok(())
}

/// A value for each channel, ready to meet `x`, which is `[batch, channels, ..]`.
pub(super) fn per_channel(values: &Tensor, x: &Tensor) -> Tensor {
    (2..x.rank()).fold(values.cast(x.dtype()), |values, _| values.unsqueeze(-1))
}
