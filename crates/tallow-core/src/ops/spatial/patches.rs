//! Images as columns of patches, and back.

use super::conv::ConvOptions;
use super::window::{Extents, Setting};
use crate::error::ensure;
use crate::primitive::spatial::Slide;
use crate::shape::{Shape, shape_of};
use crate::tensor::op;
use crate::{Dim, IntoShape, Result, Tensor};

impl Tensor {
    /// The patches that a convolution with this kernel size and these options would see, as
    /// `[batch, channels * taps, patches]`. The input is `[batch, channels, positions..]`, with 1 to 3 spatial
    /// axes. This is PyTorch's `nn.functional.unfold`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let images = Tensor::ones([8, 3, 32, 32], DType::F32);
    /// assert_eq!(images.unfold_patches(4, &ConvOptions::new().stride(4)).shape()?, [8, 48, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unfold_patches(&self, kernel: impl Extents, options: &ConvOptions) -> Tensor {
        op("unfold_patches", || {
            let shape = self.sizes()?;
            ensure!(
                (3..=5).contains(&shape.len()),
                Shape,
                "the input {shape} isn't [batch, channels, positions..]"
            );
            let places = places(&shape[2..].into(), &Setting::new(kernel), options)?;
            let padding = Tensor::zeros((shape[0], shape[1], 1), self.dtype());
            Ok(Tensor::concat(&[self.flatten(2..), padding], 2).take(&places, 2).flatten(1..3))
        })
    }

    /// Adds patches from [`unfold_patches`](Tensor::unfold_patches) back into images of this spatial size.
    /// This is PyTorch's `nn.functional.fold`.
    #[track_caller]
    pub fn fold_patches(&self, size: impl IntoShape, kernel: impl Extents, options: &ConvOptions) -> Tensor {
        op("fold_patches", || {
            let (shape, size) = (self.sizes()?, shape_of(size)?);
            size.validate()?;
            ensure!((1..=3).contains(&size.len()), Shape, "the size {size} must have 1 to 3 axes");
            let places = places(&size, &Setting::new(kernel), options)?;
            let [taps, patches] = places.dims();
            let fits =
                shape.len() == 3 && (shape[1] % taps).equals(Dim::ZERO)? && shape[2].equals(patches)?;
            ensure!(fits, Shape, "the input {shape} isn't [batch, channels * {taps}, {patches}]");
            let (batch, channels) = (shape[0], shape[1] / taps);
            let zeros = Tensor::zeros([batch, channels, size.count() + 1], self.dtype());
            let sums =
                zeros.index_add(&places.flatten(..), self.reshape([batch, channels, taps * patches]), 2);
            Ok(sums.narrow(2, 0, size.count()).unflatten(2, size))
        })
    }
}

/// The place of each tap of each patch in a flattened image, as `[taps, patches]`. Padding is at one place
/// past the end.
fn places(size: &Shape, kernel: &Setting, options: &ConvOptions) -> Result<Tensor> {
    ensure!(options.groups == 1, InvalidInput, "patches have no groups");
    let (mut flat, mut is_inside) = (Tensor::new(0i64), Tensor::new(true));
    for (slide, positions) in tap_positions(&options.slides(size, &kernel.dims("kernel", size.len())?)?) {
        is_inside = is_inside & positions.ge(0) & positions.lt(slide.input);
        flat = flat * slide.input + positions;
    }
    Ok(is_inside.select(flat, size.count()).flatten(size.len()..).flatten(..size.len()))
}

/// Each axis's input positions, ready to broadcast to `[taps.., outputs..]`.
pub(super) fn tap_positions(slides: &[Slide]) -> impl Iterator<Item = (&Slide, Tensor)> {
    slides.iter().enumerate().map(|(axis, slide)| {
        let mut shape = vec![Dim::ONE; 2 * slides.len()];
        (shape[axis], shape[slides.len() + axis]) = (slide.kernel, slide.output);
        (slide, slide.positions().reshape(shape))
    })
}
