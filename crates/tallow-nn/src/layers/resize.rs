//! Layers that change a tensor's sizes and have nothing to learn.

use tallow_core::{Interpolation, PoolOptions, Tensor, Tree};

use crate::module::{pathless_span, stateless_modules};

macro_rules! pools {
    ($($layer:ident $axes:literal $op:ident $span:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", $span, "`] as a layer.")]
        #[derive(Tree, Clone, Debug)]
        #[must_use]
        pub struct $layer {
            #[tree(static)]
            kernel: [usize; $axes],
            #[tree(static)]
            options: PoolOptions,
        }

        impl $layer {
            /// Windows of this size, which lie side by side.
            pub fn new(kernel: [usize; $axes]) -> Self {
                Self::with_options(kernel, PoolOptions::new())
            }

            /// Windows of this size, with a stride, padding and so on.
            pub fn with_options(kernel: [usize; $axes], options: PoolOptions) -> Self {
                Self { kernel, options }
            }

            /// Pools `[batch, channels, ..]`.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                let _span = pathless_span!($span);
                x.$op(self.kernel, &self.options)
            }
        }

        stateless_modules!($layer);
    )*};
}

pools! {
    MaxPool1d 1 max_pool1d "max_pool1d";
    MaxPool2d 2 max_pool2d "max_pool2d";
    MaxPool3d 3 max_pool3d "max_pool3d";
    AvgPool1d 1 avg_pool1d "avg_pool1d";
    AvgPool2d 2 avg_pool2d "avg_pool2d";
    AvgPool3d 3 avg_pool3d "avg_pool3d";
}

/// [`Tensor::interpolate_by`] as a layer.
#[derive(Tree, Clone, Debug)]
pub struct Upsample {
    #[tree(static)]
    factors: Vec<f64>,
    #[tree(static)]
    mode: Interpolation,
}

impl Upsample {
    /// Scales the last axes, each by its factor.
    pub fn new(factors: impl Into<Vec<f64>>, mode: Interpolation) -> Upsample {
        Upsample { factors: factors.into(), mode }
    }

    /// Resizes `x`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = pathless_span!("upsample");
        x.interpolate_by(&self.factors, self.mode)
    }
}

/// Merges all axes but the first.
#[derive(Tree, Clone, Copy, Debug, Default)]
pub struct Flatten;

impl Flatten {
    /// Maps `[batch, ..]` to `[batch, features]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = pathless_span!("flatten");
        x.flatten(1..)
    }
}

stateless_modules!(Upsample, Flatten);
