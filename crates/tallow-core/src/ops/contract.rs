//! Products other than the plain matrix product, most of them built on it.

use crate::axes::axes_of;
use crate::error::ensure;
use crate::shape::{Spec, same_sizes};
use crate::tensor::op;
use crate::{Axes, Axis, DType, Dim, Result, Tensor};

/// The largest Hadamard matrix that is multiplied by directly.
const HADAMARD_RADIX: usize = 32;

impl Tensor {
    /// `beta * self + alpha * a.matmul(b)`. If `beta` is zero, NaN in this tensor doesn't reach the result.
    #[track_caller]
    pub fn addmm(&self, a: &Tensor, b: &Tensor, alpha: f64, beta: f64) -> Tensor {
        let scaled = |x: Tensor, factor: f64| if factor == 1.0 { x } else { x * factor };
        op("addmm", || {
            let addend = if beta == 0.0 { self.zeros_like() } else { scaled(self.clone(), beta) };
            Ok(scaled(a.matmul(b), alpha) + addend)
        })
    }

    /// Sums the products over pairs of axes. The result has this tensor's other axes, then `other`'s.
    #[track_caller]
    pub fn tensordot(&self, other: &Tensor, axes: impl Axes, other_axes: impl Axes) -> Tensor {
        op("tensordot", || {
            let (a, b) = (self.sizes()?, other.sizes()?);
            let (left, outer_left, inner_left) = self.as_matrix(&axes_of(&axes, a.len())?)?;
            let (right, outer_right, inner_right) = other.as_matrix(&axes_of(&other_axes, b.len())?)?;
            let fits = same_sizes(&inner_left, &inner_right)?;
            ensure!(fits, Shape, "{a} by {b}: the summed sizes {inner_left:?} and {inner_right:?} differ");
            Ok(left.matmul(&right.t()).reshape([outer_left, outer_right].concat()))
        })
    }

    /// A matrix with the `inner` axes as its columns, and the sizes that make up its rows and its columns.
    fn as_matrix(&self, inner: &[usize]) -> Result<(Tensor, Vec<Dim>, Vec<Dim>)> {
        let shape = self.sizes()?;
        let outer: Vec<_> = (0..shape.len()).filter(|axis| !inner.contains(axis)).collect();
        let [rows, columns] =
            [&outer[..], inner].map(|axes| axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
        let sizes: [Dim; 2] = [&rows, &columns].map(|sizes| sizes.iter().copied().product());
        Ok((self.permute([&outer, inner].concat()).reshape(sizes), rows, columns))
    }

    /// [`tensordot`](Tensor::tensordot) over the last axis of each, or the product with a scalar.
    #[track_caller]
    pub fn inner(&self, other: &Tensor) -> Tensor {
        op("inner", || {
            Ok(if self.rank().min(other.rank()) == 0 { self * other } else { self.tensordot(other, -1, -1) })
        })
    }

    /// The matrix of each element of this tensor times each of `other`.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Tensor {
        op("outer", || Ok(self.flatten(..).unsqueeze(1) * other.flatten(..)))
    }

    /// The dot product along one axis, with this tensor conjugated. The others broadcast.
    #[track_caller]
    pub fn vecdot(&self, other: &Tensor, axis: impl Axis) -> Tensor {
        op("vecdot", || {
            let dtype = self.dtype().promote(other.dtype());
            Ok((self.cast(dtype.widened()).conj() * other).sum([axis]).cast(dtype))
        })
    }

    /// The cross product of vectors of three elements along an axis. The others broadcast.
    #[track_caller]
    pub fn cross(&self, other: &Tensor, axis: impl Axis) -> Tensor {
        op("cross", || {
            let rank = self.rank().max(other.rank());
            let (a, b) = (self.atleast(rank), other.atleast(rank));
            for size in [a.dim(axis), b.dim(axis)] {
                ensure!(size.equals(3.into())?, Shape, "the vectors have {size} elements, not 3");
            }
            Ok((&a * b.roll(-1, axis) - a.roll(-1, axis) * b).roll(-1, axis))
        })
    }

    /// The Kronecker product: a copy of `other` times each element of this tensor.
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Tensor {
        op("kron", || {
            let rank = self.rank().max(other.rank());
            let (a, b) = (self.atleast(rank), other.atleast(rank));
            let blocks: Vec<_> = a.sizes()?.iter().flat_map(|&size| [size, Dim::ONE]).collect();
            let within: Vec<_> = b.sizes()?.iter().flat_map(|&size| [Dim::ONE, size]).collect();
            let shape: Vec<_> = (0..rank).map(|axis| a.dim(axis) * b.dim(axis)).collect();
            Ok((a.reshape(blocks) * b.reshape(within)).reshape(shape))
        })
    }

    /// The orthonormal Walsh-Hadamard transform of the last axis, whose size is a power of two. It is its own
    /// inverse, and takes `n log n` steps.
    #[track_caller]
    pub fn hadamard_transform(&self) -> Tensor {
        op("hadamard_transform", || {
            let (size, dtype) = (self.dim(-1).size()?, self.dtype().or_f32());
            ensure!(size.is_power_of_two(), Shape, "the last size of {} isn't a power of two", self.sizes()?);
            let (mut x, mut left) = (self.cast(dtype.widened()), size);
            // Each pass transforms the lowest digit of the position, and makes it the highest.
            while left > 1 {
                let radix = left.min(HADAMARD_RADIX);
                let sign = |at: usize| {
                    if ((at / radix) & (at % radix)).count_ones().is_multiple_of(2) { 1i8 } else { -1 }
                };
                let matrix = Tensor::from_vec((0..radix * radix).map(sign).collect(), [radix, radix]);
                x = x.unflatten(-1, [size / radix, radix]).matmul(&matrix).t().flatten(-2..);
                left /= radix;
            }
            Ok((x / (size as f64).sqrt()).cast(dtype))
        })
    }

    /// The products of matrices picked from two batches, each counted in row-major order. The indices broadcast
    /// together, and give the result its batch.
    #[track_caller]
    pub fn gather_mm(&self, other: &Tensor, indices: &Tensor, other_indices: &Tensor) -> Tensor {
        let picked =
            |x: &Tensor, indices| x.matrix_sizes().map(|_| x.atleast(3).flatten(..-2).take(indices, 0));
        op("gather_mm", || Ok(picked(self, indices)?.matmul(&picked(other, other_indices)?)))
    }

    /// For `[m, k]` by `[k, n]` and `segments` of `[.., 2]`, the `[.., m, n]` products over each range of `k` from
    /// a start up to a stop. Each costs as much as the whole product.
    #[track_caller]
    pub fn segmented_mm(&self, other: &Tensor, segments: &Tensor) -> Tensor {
        op("segmented_mm", || {
            let (Spec { shape, dtype }, [_, inner]) = (segments.spec()?, self.dims());
            ensure!(other.sizes()?.len() == 2, Shape, "{} isn't one matrix", other.sizes()?);
            ensure!(dtype.is_integer(), DType, "the segments must be integers, not {dtype}");
            ensure!(segments.dim(-1).equals(2.into())?, Shape, "the segments {shape} aren't pairs");
            let ([start, stop], positions) = (segments.chunk(-1), Tensor::arange(inner));
            let inside = positions.ge(start) & positions.lt(stop);
            Ok(inside.unsqueeze(-2).select(self, 0).matmul(&inside.unsqueeze(-1).select(other, 0)))
        })
    }

    /// Each matrix with zeros in those square blocks of `size` where a boolean `mask` is false, or with each
    /// block scaled by a float one. The mask has an element for each block; those at the edges may be cut short.
    #[track_caller]
    pub fn mask_blocks(&self, mask: &Tensor, size: usize) -> Tensor {
        op("mask_blocks", || {
            ensure!(size > 0, InvalidInput, "the block size is zero");
            let [rows, columns] = self.matrix_sizes()?;
            let (wanted, given) = ([rows.div_ceil(size), columns.div_ceil(size)], mask.matrix_sizes()?);
            ensure!(
                same_sizes(&wanted, &given)?,
                Shape,
                "there are {wanted:?} blocks, but the mask has {given:?}"
            );
            let blocks = |length| Tensor::arange(length).floor_divide(size);
            let mask = mask.take(&blocks(rows), -2).take(&blocks(columns), -1);
            Ok(if mask.dtype() == DType::Bool { mask.select(self, false) } else { self * mask })
        })
    }
}
