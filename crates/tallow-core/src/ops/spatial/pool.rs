//! Max, average and adaptive pooling.

use super::window::{Extents, Padding, Setting, Window};
use crate::error::ensure;
use crate::primitive::spatial::{Pool, Pooling, Slide};
use crate::shape::{same_sizes, shape_of};
use crate::tensor::op;
use crate::{Dim, IntoShape, Result, Tensor};

/// The options of [`Tensor::max_pool2d`], [`Tensor::avg_pool2d`] and their kin.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct PoolOptions {
    stride: Option<Setting>,
    padding: Padding,
    dilation: Setting,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let (padding, dilation) = (Padding::new(0, 0), Setting::new(1));
        Self { stride: None, padding, dilation, ceil_mode: false, count_include_pad: true }
    }
}

impl PoolOptions {
    /// Windows side by side, with no padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step from one window to the next, instead of the kernel's size.
    pub fn stride(self, stride: impl Extents) -> Self {
        Self { stride: Some(Setting::new(stride)), ..self }
    }

    /// Padding on both sides of each axis, narrower than a window. It never wins a maximum.
    pub fn padding(self, padding: impl Extents) -> Self {
        let padding = Setting::new(padding);
        Self { padding: Padding::Around(padding.clone(), padding), ..self }
    }

    /// Padding that differs between the sides.
    pub fn uneven_padding(self, before: impl Extents, after: impl Extents) -> Self {
        Self { padding: Padding::new(before, after), ..self }
    }

    /// The step between a window's elements, for max pooling.
    pub fn dilation(self, dilation: impl Extents) -> Self {
        Self { dilation: Setting::new(dilation), ..self }
    }

    /// Keeps a last window that overhangs the padding, unless it starts after the input.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average counts the padding as zeros, as it does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    fn windows(&self, kernel: &Setting, axes: usize) -> Result<Vec<Window>> {
        let stride = self.stride.as_ref().unwrap_or(kernel);
        Window::each(&kernel.dims("kernel", axes)?, stride, &self.padding, &self.dilation)
    }

    fn slide(&self, window: Window, input: Dim) -> Result<Slide> {
        let (span, widest) = (window.span(), window.before.max(window.after));
        ensure!(widest.is_below(span)?, InvalidInput, "the padding {widest} would fill a window of {span}");
        let mut slide = window.over(input, if self.ceil_mode { window.stride - 1 } else { 0 })?;
        let may_miss = window.before != Dim::ZERO && input.is_below(window.dilation.into())?;
        ensure!(!may_miss, Shape, "a dilation of {} steps over a size of {input}", window.dilation);
        if self.ceil_mode {
            slide.output = slide.output.min((input + window.before).div_ceil(window.stride));
        }
        Ok(slide)
    }

    fn pool(&self, x: &Tensor, windows: &[Window]) -> Result<Pool> {
        let slides = windows.iter().zip(positions(x)?).map(|(&window, &size)| self.slide(window, size));
        Ok(Pool { pooling: Pooling::Max, slides: slides.collect::<Result<_>>()?, is_adaptive: false })
    }

    /// How many elements each average along one axis counts.
    fn counts(&self, window: &Window, slide: &Slide) -> Tensor {
        let start = Tensor::arange(slide.output) * slide.stride - slide.padding;
        let end = &start + slide.kernel;
        match self.count_include_pad {
            true => end.minimum(slide.input + window.after) - start,
            false => end.minimum(slide.input) - start.maximum(0),
        }
    }
}

/// The spatial sizes of a batch of images, which a pool needs not to be empty.
fn positions(x: &Tensor) -> Result<&[Dim]> {
    let sizes = &x.sizes()?[2..];
    for size in sizes {
        ensure!(!size.is_below(Dim::ONE)?, Shape, "images of size {sizes:?} have nothing to pool");
    }
    Ok(sizes)
}

fn adaptive(x: &Tensor, sizes: &Setting) -> Result<Pool> {
    let inputs = positions(x)?;
    let slide = |(&input, output)| Slide {
        input,
        kernel: Dim::ONE,
        output,
        stride: 1,
        dilation: 1,
        padding: Dim::ZERO,
    };
    let slides = inputs.iter().zip(sizes.dims("output size", inputs.len())?).map(slide).collect();
    Ok(Pool { pooling: Pooling::Max, slides, is_adaptive: true })
}

/// The windows' sums over the product of their `counts` along each axis.
fn average(x: &Tensor, pool: &Pool, counts: impl Iterator<Item = Tensor>) -> Result<Tensor> {
    let dtype = x.dtype().or_f32();
    let count = counts.fold(Tensor::new(1i64), |count, along| count.unsqueeze(-1) * along);
    Ok((pool.apply(Pooling::Sum, &[&x.cast(dtype.widened())])? / count.cast(dtype.widened())).cast(dtype))
}

macro_rules! pools {
    ($($axes:literal $positions:literal: $max:ident $indexed:ident $avg:ident $adaptive_max:ident $adaptive_avg:ident;)*) => {$(
        #[doc = concat!("The largest element in each window of `[batch, channels, ", $positions, "]`, or NaN if there is one.")]
        /// The batch axis may be left out. At a tie, the first of the largest gets the gradient.
        #[track_caller]
        pub fn $max(&self, kernel: impl Extents, options: &PoolOptions) -> Tensor {
            op(stringify!($max), || self.max_pool(Pooling::Max, $axes, &Setting::new(kernel), options))
        }

        #[doc = concat!("[`", stringify!($max), "`](Tensor::", stringify!($max), "), and each maximum's `i64` position among")]
        /// the elements of its channel.
        #[track_caller]
        pub fn $indexed(&self, kernel: impl Extents, options: &PoolOptions) -> (Tensor, Tensor) {
            let (name, kernel) = (stringify!($indexed), Setting::new(kernel));
            let pooled = |pooling| self.max_pool(pooling, $axes, &kernel, options);
            (op(name, || pooled(Pooling::Max)), op(name, || pooled(Pooling::ArgMax)))
        }

        #[doc = concat!("The mean of each window of `[batch, channels, ", $positions, "]`. The batch axis may be left out.")]
        #[track_caller]
        pub fn $avg(&self, kernel: impl Extents, options: &PoolOptions) -> Tensor {
            op(stringify!($avg), || self.as_images($axes, |x| x.avg_pool(&Setting::new(kernel), options)))
        }

        #[doc = concat!("[`", stringify!($max), "`](Tensor::", stringify!($max), ") with windows that give this output size.")]
        #[track_caller]
        pub fn $adaptive_max(&self, size: impl Extents) -> Tensor {
            op(stringify!($adaptive_max), || self.as_images($axes, |x| x.adaptive_max_pool(&Setting::new(size))))
        }

        #[doc = concat!("[`", stringify!($avg), "`](Tensor::", stringify!($avg), ") with windows that give this output size.")]
        #[track_caller]
        pub fn $adaptive_avg(&self, size: impl Extents) -> Tensor {
            op(stringify!($adaptive_avg), || self.as_images($axes, |x| x.adaptive_avg_pool(&Setting::new(size))))
        }
    )*};
}

impl Tensor {
    pools! {
        1 "length": max_pool1d max_pool1d_with_indices avg_pool1d adaptive_max_pool1d adaptive_avg_pool1d;
        2 "height, width": max_pool2d max_pool2d_with_indices avg_pool2d adaptive_max_pool2d adaptive_avg_pool2d;
        3 "depth, height, width": max_pool3d max_pool3d_with_indices avg_pool3d adaptive_max_pool3d adaptive_avg_pool3d;
    }

    fn max_pool(
        &self,
        pooling: Pooling,
        axes: usize,
        kernel: &Setting,
        options: &PoolOptions,
    ) -> Result<Tensor> {
        self.as_images(axes, |x| {
            options.pool(x, &options.windows(kernel, axes)?)?.apply(pooling, &[&x.cast(x.dtype().or_f32())])
        })
    }

    fn avg_pool(&self, kernel: &Setting, options: &PoolOptions) -> Result<Tensor> {
        let windows = options.windows(kernel, self.rank() - 2)?;
        ensure!(
            windows.iter().all(|window| window.dilation == 1),
            InvalidInput,
            "only max pooling takes a dilation"
        );
        let pool = options.pool(self, &windows)?;
        average(
            self,
            &pool,
            windows.iter().zip(&pool.slides).map(|(window, slide)| options.counts(window, slide)),
        )
    }

    fn adaptive_max_pool(&self, size: &Setting) -> Result<Tensor> {
        adaptive(self, size)?.apply(Pooling::Max, &[&self.cast(self.dtype().or_f32())])
    }

    fn adaptive_avg_pool(&self, size: &Setting) -> Result<Tensor> {
        let pool = adaptive(self, size)?;
        let counts = |&Slide { input, output, .. }: &Slide| {
            let start = Tensor::arange(output) * input;
            (&start + (input + output - 1)).floor_divide(output) - start.floor_divide(output)
        };
        average(self, &pool, pool.slides.iter().map(counts))
    }

    /// The gradient of a max pool's input, whose spatial sizes are `size`, from this gradient of its result
    /// and the `indices` that it gave. Where windows don't overlap, this is PyTorch's `max_unpool`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::new([[1.0f32, 5.0, 7.0, 2.0]]);
    /// let (largest, indices) = x.max_pool1d_with_indices(2, &PoolOptions::new());
    /// assert_eq!(largest.max_pool_backward(&indices, [4]).to_vec::<f32>()?, [0.0, 5.0, 7.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max_pool_backward(&self, indices: &Tensor, size: impl IntoShape) -> Tensor {
        op("max_pool_backward", || {
            let (shape, given, size) = (self.sizes()?, indices.sizes()?, shape_of(size)?);
            ensure!(
                same_sizes(shape, given)?,
                Shape,
                "the gradient {shape} and the indices {given} differ in shape"
            );
            size.validate()?;
            ensure!(
                (1..=shape.len()).contains(&size.len()),
                Shape,
                "{shape} can't be pooled from the size {size}"
            );
            let first = shape.len() - size.len();
            let zeros = Tensor::zeros([&shape[..first], &[size.count()]].concat(), self.dtype());
            Ok(zeros.scatter_add(&indices.flatten(first..), self.flatten(first..), -1).unflatten(-1, size))
        })
    }
}
