//! Cutting tensors up, repeating them and padding them.

use super::operand::{Operand, Term, common_shape};
use super::several;
use crate::error::ensure;
use crate::sealed::Sealed;
use crate::shape::{MAX_RANK, shape_of};
use crate::tensor::{op, within};
use crate::{Axis, DType, Dim, IntoShape, Result, Tensor};

/// Where [`pad_with`](Tensor::pad_with) takes new elements from, shown for two before `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `a a | a b c`, PyTorch's `replicate`.
    Edge,
    /// `c b | a b c`.
    Reflect,
    /// `b a | a b c`.
    Symmetric,
    /// `b c | a b c`, PyTorch's `circular`.
    Wrap,
}

impl Tensor {
    /// Views of consecutive parts of an axis, whose `sizes` add up to all of it.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(5).split([2, 3], 0)[1].to_vec::<i64>()?, [2, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, sizes: impl IntoShape, axis: impl Axis) -> Vec<Tensor> {
        let sizes = sizes.into_shape(Sealed);
        let parts = within("split", || {
            let (shape, axis, mut end) = (self.sizes()?, self.axis(axis)?, Dim::ZERO);
            let covers = sizes.iter().copied().sum::<Dim>().equals(shape[axis])?;
            ensure!(covers, Shape, "the sizes {sizes} don't add up to axis {axis} of {shape}");
            let part = |&size| {
                end = end + size;
                let part = self.narrow(axis, end - size, size);
                part.check().map(|()| part)
            };
            sizes.iter().map(part).collect()
        });
        parts.unwrap_or_else(|error| vec![error.into(); sizes.len().max(1)])
    }

    /// Views of `N` equal parts of an axis: `let [q, k, v] = projected.chunk(-1)`.
    #[track_caller]
    pub fn chunk<const N: usize>(&self, axis: impl Axis) -> [Tensor; N] {
        several("chunk", || {
            let (shape, axis) = (self.sizes()?, self.axis(axis)?);
            let size = shape[axis] / N;
            ensure!((size * N).equals(shape[axis])?, Shape, "axis {axis} of {shape} has no {N} equal parts");
            Ok(std::array::from_fn(|part| self.narrow(axis, size * part, size)))
        })
    }

    /// A view for each position of an axis, without that axis. A mistake gives one tensor that carries it.
    #[track_caller]
    pub fn unstack(&self, axis: impl Axis) -> Vec<Tensor> {
        let parts =
            within("unstack", || Ok((0..self.dim(axis).size()?).map(|at| self.get(axis, at)).collect()));
        parts.unwrap_or_else(|error| vec![error.into()])
    }

    /// The tensor with leading axes of size 1, if it needs them to have `rank` axes.
    #[track_caller]
    pub fn atleast(&self, rank: usize) -> Tensor {
        op("atleast", || {
            ensure!(rank <= MAX_RANK, Shape, "{rank} axes are more than the limit of {MAX_RANK}");
            let shape = self.sizes()?;
            Ok(self.reshape([&vec![Dim::ONE; rank.saturating_sub(shape.len())][..], shape].concat()))
        })
    }

    /// Views of the tensors with the shape that they broadcast to.
    #[track_caller]
    pub fn broadcast_arrays<const N: usize>(tensors: [&Tensor; N]) -> [Tensor; N] {
        several("broadcast_arrays", || {
            let shape = common_shape(&tensors.map(Term::Tensor))?;
            Ok(tensors.map(|tensor| tensor.broadcast_to(&*shape)))
        })
    }

    /// The shape that tensors of two shapes broadcast to.
    #[track_caller]
    pub fn broadcast_shapes(first: impl IntoShape, second: impl IntoShape) -> Result<Vec<Dim>> {
        within("broadcast_shapes", || {
            let shape = shape_of(first)?.broadcast(&shape_of(second)?)?;
            shape.validate().map(|()| shape.to_vec())
        })
    }

    /// `count` copies along a new axis `at`, merged into `axis`, which `at` is or follows.
    fn copied(&self, axis: usize, at: usize, count: Dim) -> Result<Tensor> {
        let single = self.unsqueeze(at);
        Ok(single.broadcast_to(single.sizes()?.with(at, count)).flatten(axis..=axis + 1))
    }

    /// Each element `count` times in a row along an axis: NumPy's `repeat`, PyTorch's `repeat_interleave`.
    #[track_caller]
    pub fn repeat(&self, count: impl Into<Dim>, axis: impl Axis) -> Tensor {
        op("repeat", || self.axis(axis).and_then(|axis| self.copied(axis, axis + 1, count.into())))
    }

    /// Copies of the whole tensor side by side, `counts` of them along the last axes.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(2).tile([2]).to_vec::<i64>()?, [0, 1, 0, 1]);
    /// assert_eq!(Tensor::arange(2).repeat(2, 0).to_vec::<i64>()?, [0, 0, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tile(&self, counts: impl IntoShape) -> Tensor {
        op("tile", || {
            let counts = shape_of(counts)?;
            let x = self.atleast(counts.len());
            let mut axes = (0..x.sizes()?.len()).rev().zip(counts.iter().rev());
            axes.try_fold(x, |x, (axis, &count)| x.copied(axis, axis, count))
        })
    }

    /// Moves the elements `shift` places along an axis. Those that fall off the end come back at the start.
    #[track_caller]
    pub fn roll(&self, shift: impl Into<Dim>, axis: impl Axis) -> Tensor {
        op("roll", || {
            let size = self.dim(axis);
            let moved = shift.into() % size.max(1);
            Ok(Tensor::concat(
                &[self.narrow(axis, size - moved, moved), self.narrow(axis, 0, size - moved)],
                axis,
            ))
        })
    }

    /// Adds `(before, after)` elements of one value to each of the last axes, listed in their order.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::new([1, 2]).pad(&[(1, 2)], 0).to_vec::<i32>()?, [0, 1, 2, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pad<W: Into<Dim> + Copy>(&self, widths: &[(W, W)], value: impl Operand) -> Tensor {
        let value = value.term(Sealed);
        op("pad", || {
            self.padded(widths, &|x, axis, before, after| {
                let border = |width| value.to_tensor(x.dtype(), &x.sizes()?.with(axis, width));
                Ok(Tensor::concat(&[&*border(before)?, x, &*border(after)?], axis))
            })
        })
    }

    /// Like [`pad`](Tensor::pad), with elements of the tensor itself. The pattern repeats for any width.
    #[track_caller]
    pub fn pad_with<W: Into<Dim> + Copy>(&self, widths: &[(W, W)], mode: PadMode) -> Tensor {
        op("pad_with", || {
            self.padded(widths, &|x, axis, before, after| {
                let size = x.dim(axis);
                ensure!(!size.equals(Dim::ZERO)?, Shape, "axis {axis} has no elements to pad with");
                let positions = Tensor::arange(before + size + after) - before;
                let mirrored =
                    |period: Dim, turn: Dim| (&positions % period).minimum(-(&positions % period) + turn);
                let sources = match mode {
                    PadMode::Edge => positions.clip(0, size - 1),
                    PadMode::Reflect => mirrored((size * 2 - 2).max(1), size * 2 - 2),
                    PadMode::Symmetric => mirrored(size * 2, size * 2 - 1),
                    PadMode::Wrap => &positions % size,
                };
                Ok(x.take(&sources, axis))
            })
        })
    }

    fn padded<W: Into<Dim> + Copy>(&self, widths: &[(W, W)], pad_axis: &PadAxis) -> Result<Tensor> {
        let (shape, mut x) = (self.sizes()?, self.clone());
        ensure!(widths.len() <= shape.len(), Shape, "{} widths are too many for {shape}", widths.len());
        for (axis, &(before, after)) in (shape.len() - widths.len()..).zip(widths) {
            let (before, after): (Dim, Dim) = (before.into(), after.into());
            let is_negative = before.is_below(Dim::ZERO)? || after.is_below(Dim::ZERO)?;
            ensure!(!is_negative, InvalidInput, "the widths ({before}, {after}) can't be negative");
            if (before, after) != (Dim::ZERO, Dim::ZERO) {
                x = pad_axis(&x, axis, before, after)?;
            }
        }
        Ok(x)
    }

    /// The elements at `offset + index · strides` in this tensor's row-major order, however it is stored.
    #[track_caller]
    pub fn as_strided(
        &self,
        shape: impl IntoShape,
        strides: impl IntoShape,
        offset: impl Into<Dim>,
    ) -> Tensor {
        op("as_strided", || {
            let (shape, strides, offset) = (shape_of(shape)?, shape_of(strides)?, offset.into());
            shape.validate()?;
            ensure!(shape.len() == strides.len(), Shape, "{shape} and the strides {strides} differ in rank");
            let (mut sources, mut lowest, mut highest) =
                (Tensor::full((), offset, DType::I64), offset, offset);
            for (axis, (&size, &stride)) in shape.iter().zip(strides.iter()).enumerate() {
                sources += Tensor::arange(size).along(axis, shape.len())? * stride;
                let reach = (size - 1) * stride;
                (lowest, highest) = (lowest + reach.min(0), highest + reach.max(0));
            }
            let count = self.count();
            let fits = shape.count().equals(Dim::ZERO)?
                || (!lowest.is_below(Dim::ZERO)? && highest.is_below(count)?);
            ensure!(fits, Index, "positions {lowest} to {highest} don't lie within {count} elements");
            Ok(self.flatten(..).take(&sources, 0))
        })
    }
}

/// Pads one axis of a tensor by widths before and after.
type PadAxis<'a> = dyn Fn(&Tensor, usize, Dim, Dim) -> Result<Tensor> + 'a;
