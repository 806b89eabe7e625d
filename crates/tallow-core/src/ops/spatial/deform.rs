//! Deformable convolution.

use super::conv::ConvOptions;
use super::patches::tap_positions;
use crate::error::ensure;
use crate::primitive::spatial::Role;
use crate::shape::{Shape, same_sizes};
use crate::tensor::op;
use crate::{DType, Dim, Tensor};

impl Tensor {
    /// [`conv2d`](Tensor::conv2d) with each tap moved by an offset and read bilinearly, as in torchvision.
    ///
    /// `offsets` is `[batch, offset groups * taps * 2, output height, output width]`, with the move down
    /// before the move across. A `mask` has half those channels, and scales each tap.
    #[track_caller]
    pub fn deform_conv2d(
        &self,
        offsets: &Tensor,
        mask: Option<&Tensor>,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Tensor {
        op("deform_conv2d", || {
            let (shape, given) = (self.sizes()?, offsets.sizes()?);
            ensure!(shape.len() == 4, Shape, "the input {shape} isn't [batch, channels, height, width]");
            options.check(Role::Output, self, weight, bias)?;
            let slides = options.slides(&shape[2..], &weight.sizes()?[2..])?;
            let (batch, channels, taps) = (shape[0], shape[1], slides[0].kernel * slides[1].kernel);
            let (height, width) = (slides[0].output, slides[1].output);

            let sets = given.get(1).map_or(Dim::ONE, |&moves| (moves / (taps * 2)).max(1));
            let expected = Shape::from_iter([batch, sets * taps * 2, height, width]);
            ensure!(same_sizes(given, &expected)?, Shape, "the offsets {given} should be like {expected}");
            ensure!(
                (channels % sets).equals(Dim::ZERO)?,
                Shape,
                "{sets} offset groups don't divide {channels} channels"
            );

            let dtype = self.dtype().promote(weight.dtype()).or_f32();
            let grid = [batch, sets, Dim::ONE, slides[0].kernel, slides[1].kernel, height, width];
            let moves = offsets.cast(dtype.widened()).reshape((batch, sets * taps, 2, height, width));
            let moved = |(axis, (_, positions))| (moves.get(2, axis).reshape(grid) + positions).flatten(3..);
            let places: Vec<Tensor> = (0usize..).zip(tap_positions(&slides)).map(moved).collect();
            let images = self.cast(dtype.widened()).unflatten(1, [sets, channels / sets]);
            let mut samples = sample(&images, &places[0], &places[1]);
            if let Some(mask) = mask {
                let (given, expected) = (mask.sizes()?, expected.with(1, sets * taps));
                ensure!(same_sizes(given, &expected)?, Shape, "the mask {given} should be {expected}");
                samples *= mask.cast(dtype.widened()).reshape(grid).flatten(3..);
            }
            let columns = samples.cast(dtype).reshape([batch, channels * taps, height, width]);
            let pointwise = weight.flatten(1..).unsqueeze(2).unsqueeze(3);
            Ok(columns.conv2d(&pointwise, bias, &ConvOptions::new().groups(options.groups)))
        })
    }
}

/// Bilinear samples of the last two axes of `images`, which are surrounded by zeros.
fn sample(images: &Tensor, rows: &Tensor, columns: &Tensor) -> Tensor {
    let neighbours = |positions: &Tensor, size: Dim| {
        let below = positions.stop_gradient().floor();
        let fraction = positions - &below;
        [(below.clone(), 1 - &fraction), (below + 1, fraction)].map(|(position, share)| {
            let is_inside = position.ge(0) & position.lt(size);
            (is_inside.select(position, 0).cast(DType::I64), share * is_inside)
        })
    };
    let (width, flat) = (images.dim(-1), images.flatten(-2..));
    let columns = neighbours(columns, width);
    let [above, below] = neighbours(rows, images.dim(-2)).map(|(row, row_share)| {
        let corner = |(column, share): &(Tensor, Tensor)| {
            flat.take_along_axis(&(&row * width + column), -1) * (share * &row_share)
        };
        corner(&columns[0]) + corner(&columns[1])
    });
    above + below
}
