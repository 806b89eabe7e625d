//! First values for parameters.

use tallow_core::internal::op;
use tallow_core::{DType, IntoShape, Key, Result, Tensor};

use crate::checks::ensure;

/// A way to give a parameter its first values.
///
/// Shapes are PyTorch's, `[outputs, inputs, kernel..]`: the fan-in is `inputs` times the kernel's size, and
/// the fan-out is `outputs` times it.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let weight = Init::GlorotUniform { gain: 1.0 }.sample(&Key::new(0), [4, 2]);
/// assert!(weight.abs().max(..).item::<f32>()? <= 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Init {
    /// One value everywhere.
    Constant(f64),
    /// A matrix with ones on its diagonal.
    Identity,
    /// Normal, with this mean and standard deviation.
    Normal { mean: f64, std: f64 },
    /// Uniform from `low` to `high`.
    Uniform { low: f64, high: f64 },
    /// Normal with variance `gain² * 2 / (fan_in + fan_out)`. Also named after Xavier.
    GlorotNormal { gain: f64 },
    /// Uniform with the variance of `GlorotNormal`.
    GlorotUniform { gain: f64 },
    /// Normal with variance `gain² / fan_in`; a gain of √2 suits ReLU. Also named after Kaiming.
    HeNormal { gain: f64 },
    /// Uniform with the variance of `HeNormal`.
    HeUniform { gain: f64 },
    /// `gain` times a random matrix whose rows, or columns if they are fewer, are orthonormal.
    Orthogonal { gain: f64 },
    /// A normal matrix in which the share `sparsity` of each column, rounded up, is zero.
    Sparse { sparsity: f64, std: f64 },
}

impl Init {
    pub(crate) const ZEROS: Init = Init::Constant(0.0);
    pub(crate) const ONES: Init = Init::Constant(1.0);

    /// Uniform within `1 / sqrt(fan_in)` of zero, which PyTorch gives most weights and biases.
    pub(crate) fn for_fan_in(fan_in: usize) -> Init {
        if fan_in == 0 { Init::ZEROS } else { Init::within((fan_in as f64).powf(-0.5)) }
    }

    fn within(bound: f64) -> Init {
        Init::Uniform { low: -bound, high: bound }
    }

    /// An `f32` tensor of the given shape. The same key gives the same values.
    #[track_caller]
    pub fn sample(self, key: &Key, shape: impl IntoShape) -> Tensor {
        op("init", || self.draw(key, &Tensor::zeros(shape, DType::F32).shape()?))
    }

    fn draw(self, key: &Key, shape: &[usize]) -> Result<Tensor> {
        let fans = || {
            ensure!(shape.len() >= 2, Shape, "{self:?} needs two axes or more, not {shape:?}");
            let kernel: usize = shape[2..].iter().product();
            Ok(((shape[1] * kernel).max(1) as f64, (shape[0] * kernel) as f64))
        };
        let glorot = || fans().map(|(fan_in, fan_out)| (2.0 / (fan_in + fan_out)).sqrt());
        let he = || fans().map(|(fan_in, _)| fan_in.powf(-0.5));
        let normal = |std: f64| key.normal(shape, DType::F32) * std;
        let uniform = |std: f64| Init::within(std * 3f64.sqrt()).draw(key, shape);
        if let Init::Identity | Init::Sparse { .. } = self {
            ensure!(shape.len() == 2, Shape, "{self:?} needs a matrix, not {shape:?}");
        }
        Ok(match self {
            Init::Constant(value) => Tensor::full(shape, value, DType::F32),
            Init::Identity => Tensor::eye_offset(shape[0], shape[1], 0, DType::F32),
            Init::Normal { mean, std } => normal(std) + mean,
            Init::Uniform { low, high } => key.uniform(shape, DType::F32) * (high - low) + low,
            Init::GlorotNormal { gain } => normal(gain * glorot()?),
            Init::GlorotUniform { gain } => uniform(gain * glorot()?)?,
            Init::HeNormal { gain } => normal(gain * he()?),
            Init::HeUniform { gain } => uniform(gain * he()?)?,
            Init::Orthogonal { gain } => {
                fans().and_then(|_| orthonormal(&normal(1.0).flatten(1..)))?.reshape(shape) * gain
            }
            Init::Sparse { sparsity, std } => {
                ensure!(
                    (0.0..=1.0).contains(&sparsity),
                    InvalidInput,
                    "the sparsity {sparsity} isn't from 0 to 1"
                );
                let shuffled_rows = key.fold_in(1).uniform(shape, DType::F32).argsort(0);
                shuffled_rows.lt((sparsity * shape[0] as f64).ceil() as i64).select(0, normal(std))
            }
        })
    }
}

/// The diagonal of `R` is never negative, so `Q` favours no direction.
fn orthonormal(matrix: &Tensor) -> Result<Tensor> {
    let is_wide = matrix.dim(0).get()? < matrix.dim(1).get()?;
    Ok(if is_wide { matrix.t().qr().0.t() } else { matrix.qr().0 })
}
