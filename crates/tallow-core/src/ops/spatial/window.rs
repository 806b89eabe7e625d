//! The settings of a sliding window, and the sizes that follow from them.

use smallvec::{SmallVec, smallvec};

use crate::error::{bail, ensure};
use crate::primitive::spatial::Slide;
use crate::sealed::Sealed;
use crate::{Dim, Result, Tensor};

/// The largest stride, padding, dilation or kernel. It keeps positions far from overflow.
const MAX_EXTENT: usize = 1 << 30;

/// A number for all spatial axes, as in `2`, or one for each, as in `[2, 1]`.
pub trait Extents {
    #[doc(hidden)]
    fn extents(&self, _: Sealed) -> &[usize];
}

impl Extents for usize {
    fn extents(&self, _: Sealed) -> &[usize] {
        std::slice::from_ref(self)
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<$($generics)*> Extents for $list {
            fn extents(&self, _: Sealed) -> &[usize] {
                &self[..]
            }
        }
    )*};
}

lists! {
    [const N: usize] [usize; N];
    [const N: usize] &[usize; N];
    [] &[usize];
    [] Vec<usize>;
    [] &Vec<usize>;
}

/// [`Extents`] as they were given, before the number of axes is known.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting(SmallVec<[usize; 3]>);

impl Setting {
    pub fn new(extents: impl Extents) -> Self {
        Self(extents.extents(Sealed).into())
    }

    /// A number for each of `axes`, none below `least`.
    pub fn resolve(&self, name: &str, axes: usize, least: usize) -> Result<SmallVec<[usize; 3]>> {
        let given = &self.0;
        let fits = given.iter().all(|extent| (least..=MAX_EXTENT).contains(extent));
        ensure!(fits, InvalidInput, "the {name} {given:?} must be from {least} to {MAX_EXTENT}");
        match given[..] {
            [all] => Ok(smallvec![all; axes]),
            _ if given.len() == axes => Ok(given.clone()),
            _ => bail!(InvalidInput, "the {name} {given:?} doesn't have a number for each of {axes} axes"),
        }
    }

    pub fn dims(&self, name: &str, axes: usize) -> Result<Vec<Dim>> {
        Ok(self.resolve(name, axes, 1)?.into_iter().map(Dim::from).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Padding {
    Around(Setting, Setting),
    /// As much as keeps the size at stride 1. An odd element goes after.
    Same,
}

impl Padding {
    pub fn new(before: impl Extents, after: impl Extents) -> Self {
        Self::Around(Setting::new(before), Setting::new(after))
    }
}

/// A window on one axis, before it meets an input.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub kernel: Dim,
    pub stride: usize,
    pub dilation: usize,
    pub before: Dim,
    pub after: Dim,
}

impl Window {
    /// One for each of the kernel's sizes.
    pub fn each(
        kernel: &[Dim],
        stride: &Setting,
        padding: &Padding,
        dilation: &Setting,
    ) -> Result<Vec<Window>> {
        let axes = kernel.len();
        let (stride, dilation) = (stride.resolve("stride", axes, 1)?, dilation.resolve("dilation", axes, 1)?);
        let window = |axis: usize| {
            ensure!(!kernel[axis].is_below(Dim::ONE)?, Shape, "the kernel {kernel:?} is empty");
            let reach = (kernel[axis] - 1) * dilation[axis];
            let side = |side: &Setting| side.resolve("padding", axes, 0).map(|side| Dim::from(side[axis]));
            let (before, after) = match padding {
                Padding::Around(before, after) => (side(before)?, side(after)?),
                Padding::Same => (reach / 2, reach - reach / 2),
            };
            Ok(Window { kernel: kernel[axis], stride: stride[axis], dilation: dilation[axis], before, after })
        };
        (0..axes).map(window).collect()
    }

    /// The distance that the taps cover.
    pub fn span(self) -> Dim {
        (self.kernel - 1) * self.dilation + 1
    }

    pub fn between(self, input: Dim, output: Dim) -> Slide {
        let Window { kernel, stride, dilation, before, .. } = self;
        Slide { input, kernel, output, stride, dilation, padding: before }
    }

    /// The window at every place where it fits the padded input, or overhangs it by at most `overhang`.
    pub fn over(self, input: Dim, overhang: usize) -> Result<Slide> {
        let (span, padded) = (self.span(), input + self.before + self.after);
        let room = padded + overhang - span;
        ensure!(
            !room.is_below(Dim::ZERO)?,
            Shape,
            "a window of {span} doesn't fit a padded size of {padded}"
        );
        Ok(self.between(input, room / self.stride + 1))
    }
}

impl Slide {
    /// The input position of each tap at each output, as `[kernel, output]`.
    pub(super) fn positions(&self) -> Tensor {
        let taps = Tensor::arange(self.kernel).unsqueeze(1) * self.dilation;
        taps + Tensor::arange(self.output) * self.stride - self.padding
    }
}

impl Tensor {
    /// Applies `function` to a batch of images with `axes` spatial axes, which may be a lone image.
    pub(super) fn as_images(
        &self,
        axes: usize,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let shape = self.sizes()?;
        match shape.len().checked_sub(axes) {
            Some(2) => function(self),
            Some(1) => Ok(function(&self.unsqueeze(0))?.squeeze(0)),
            _ => {
                let positions = ["length", "height, width", "depth, height, width"][axes - 1];
                bail!(
                    Shape,
                    "the input {shape} isn't [batch, channels, {positions}], with or without the batch"
                )
            }
        }
    }
}
