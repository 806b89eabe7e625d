//! The ops, under their Rust names. docs/ops.md says what they do.

use std::ops::{Add, Div, Mul, Sub};

use tallow::{ConvolveMode, DType, Device, Key, MatrixNorm, PadMode, Tensor, Triangle, keep};

use super::at_most;
use crate::convert::{Axes, Indices, Operand, Sizes, Tensors, Viewed, operand};
use crate::failure::{Failure, Result};
use crate::offload::offload_unless;
use crate::table::table;

/// The most tensors that an op makes of one.
const MAX_PARTS: usize = 1 << 24;

/// Joining more may make a graph so large that it computes itself at once.
const FEW_PARTS: usize = 64;

/// Evaluates `body` with `axes` as an argument of a reduction of `x`.
macro_rules! reducing {
    ($x:ident, $axes:ident, $keepdims:ident => $body:expr) => {
        match ($axes.of(&$x), $keepdims) {
            ($axes, false) => $body,
            (axes, true) => {
                let $axes = keep(axes);
                $body
            }
        }
    };
}

table! { METHODS for ["Tensor#"] {
    // Math and logic
    [abs sign floor ceil round trunc sqrt rsqrt square reciprocal exp expm1 log log2 log10 log1p erf erfinv
        sin cos tan asin acos atan sinh cosh asinh acosh atanh degrees radians real imag conj angle
        isnan isinf isfinite isposinf isneginf logical_not] (x: Tensor) => this!(Tensor)(&x);
    [pow floor_divide atan2 maximum minimum logaddexp eq ne lt le gt ge] (x: Tensor, other: Operand)
        => operand!(other => this!(Tensor)(&x, other));
    [add sub mul div] (x: Tensor, other: Operand) => operand!(other => this!(Tensor)(x, other));
    [remainder] (x: Tensor, other: Operand) => operand!(other => x % other);
    [bitwise_and] (x: Tensor, other: Operand) => operand!(other => x & other);
    [bitwise_or] (x: Tensor, other: Operand) => operand!(other => x | other);
    [bitwise_xor] (x: Tensor, other: Operand) => operand!(other => x ^ other);
    [left_shift] (x: Tensor, other: Operand) => operand!(other => x << other);
    [right_shift] (x: Tensor, other: Operand) => operand!(other => x >> other);
    [neg] (x: Tensor) => -x;
    [bitwise_not] (x: Tensor) => !x;
    [divmod] (x: Tensor, other: Operand) -> (Tensor, Tensor) => operand!(other => x.divmod(other));
    [clip] (x: Tensor, low: Operand, high: Operand) => operand!(low, high => x.clip(low, high));
    [select] (x: Tensor, on_true: Operand, on_false: Operand)
        => operand!(on_true, on_false => x.select(on_true, on_false));
    [nan_to_num] (x: Tensor; nan: f64 = "0.0", positive: Option<f64> = "nil", negative: Option<f64> = "nil")
        => x.nan_to_num(nan, positive, negative);
    [isclose allclose] (x: Tensor, other: Tensor; rtol: f64 = "1e-5", atol: f64 = "1e-8")
        => this!(Tensor)(&x, &other, rtol, atol);
    [array_equal logical_and logical_or logical_xor] (x: Tensor, other: Tensor) => this!(Tensor)(&x, &other);

    // Reductions, scans and sorting
    [sum prod mean median max min argmax argmin any all count_nonzero logsumexp norm]
        (x: Tensor; axis: Axes = "nil", keepdims: bool = "false")
        => reducing!(x, axis, keepdims => this!(Tensor)(&x, axis));
    [var std] (x: Tensor; axis: Axes = "nil", keepdims: bool = "false", correction: usize = "1")
        => reducing!(x, axis, keepdims => this!(Tensor)(&x, axis, correction));
    [vector_norm] (x: Tensor, order: f64 = "2"; axis: Axes = "nil", keepdims: bool = "false")
        => reducing!(x, axis, keepdims => x.vector_norm(order, axis));
    [matrix_norm] (x: Tensor, norm: MatrixNorm = ":frobenius") => x.matrix_norm(norm);
    [cumsum cumprod cummax cummin logcumsumexp sort sort_descending argsort argsort_descending]
        (x: Tensor; axis: i64 = "-1") => this!(Tensor)(&x, axis);
    [diff] (x: Tensor, times: usize = "1"; axis: i64 = "-1") => x.diff(times, axis);
    [topk] (x: Tensor, k: i64; axis: i64 = "-1") -> (Tensor, Tensor) => x.topk(k, axis);
    [partition argpartition] (x: Tensor, kth: i64; axis: i64 = "-1") => this!(Tensor)(&x, kth, axis);
    [searchsorted searchsorted_right] (x: Tensor, values: Tensor) => this!(Tensor)(&x, &values);

    // Shape
    [reshape] (x: Tensor, shape: Sizes) => x.reshape(shape.0);
    [flatten] (x: Tensor; axis: Axes = "nil") => x.flatten(axis.of(&x));
    [unflatten] (x: Viewed, axis: i64, sizes: Sizes) => x.0.unflatten(axis, sizes.0);
    [squeeze] (x: Viewed; axis: Option<Axes> = "nil") => squeeze(&x.0, axis)?;
    [unsqueeze] (x: Viewed; axis: i64 = "0") => x.0.unsqueeze(axis);
    [permute] (x: Viewed, order: Sizes) => x.0.permute(order.0);
    [transpose] (x: Viewed, first: i64 = "-2", second: i64 = "-1") => x.0.transpose(first, second);
    [t] (x: Viewed) => x.0.t();
    [moveaxis] (x: Viewed, from: i64, to: i64) => x.0.moveaxis(from, to);
    [broadcast_to] (x: Viewed, shape: Sizes) => x.0.broadcast_to(shape.0);
    [atleast] (x: Viewed, rank: usize) => x.0.atleast(rank);
    [narrow] (x: Viewed, axis: i64, start: i64, length: i64) => x.0.narrow(axis, start, length);
    [get] (x: Viewed, axis: i64, position: i64) => x.0.get(axis, position);
    [flip] (x: Viewed; axis: Axes = "nil") => x.0.flip(axis.of(&x.0));
    [unfold] (x: Viewed, axis: i64, size: i64, step: usize = "1") => x.0.unfold(axis, size, step);
    [as_strided] (x: Tensor, shape: Vec<i64>, strides: Vec<i64>; offset: i64 = "0")
        => x.as_strided(shape, strides, offset);
    [split] (x: Viewed, sizes: Vec<i64>; axis: i64 = "0") -> Vec<Tensor> => x.0.split(sizes, axis);
    [chunk] (x: Viewed, count: usize; axis: i64 = "0") -> Vec<Tensor> => chunk(&x.0, count, axis)?;
    [unstack] (x: Viewed; axis: i64 = "0") -> Vec<Tensor>
        => at_most(MAX_PARTS, x.0.dim(axis).size()?).map(|_| x.0.unstack(axis))?;
    [repeat roll] (x: Tensor, count: i64; axis: i64 = "0") => this!(Tensor)(&x, count, axis);
    [tile] (x: Tensor, counts: Sizes) => x.tile(counts.0);
    [pad] (x: Tensor, widths: Vec<(i64, i64)>; value: Operand = "0")
        => operand!(value => x.pad(&widths, value));
    [pad_with] (x: Tensor, widths: Vec<(i64, i64)>; mode: PadMode = ":edge") => x.pad_with(&widths, mode);
    [tril triu diagonal diag diag_embed] (x: Tensor; diagonal: i64 = "0") => this!(Tensor)(&x, diagonal);

    // Indexing and updates
    [take] (x: Tensor, indices: Indices; axis: i64 = "0") => x.take(&indices.0, axis);
    [take_along_axis] (x: Tensor, indices: Indices; axis: i64 = "-1") => x.take_along_axis(&indices.0, axis);
    [put_along_axis scatter_add scatter_mul scatter_max scatter_min]
        (x: Tensor, indices: Indices, values: Operand; axis: i64 = "-1")
        => operand!(values => this!(Tensor)(&x, &indices.0, values, axis));
    [index_add] (x: Tensor, indices: Indices, values: Operand; axis: i64 = "0")
        => operand!(values => x.index_add(&indices.0, values, axis));
    [index] (x: Tensor, indices: Vec<Indices>; axis: Axes = "0...indices.length")
        => x.index(&positions(&indices), axis.of(&x));
    [index_put index_put_add] (x: Tensor, indices: Vec<Indices>, values: Operand;
        axis: Axes = "0...indices.length")
        => operand!(values => this!(Tensor)(&x, &positions(&indices), values, axis.of(&x)));
    [slice_update] (x: Tensor, axis: i64, start: i64, values: Tensor) => x.slice_update(axis, start, &values);

    // Products
    [matmul inner outer kron solve] (x: Tensor, other: Tensor) => this!(Tensor)(&x, &other);
    [vecdot cross] (x: Tensor, other: Tensor; axis: i64 = "-1") => this!(Tensor)(&x, &other, axis);
    [addmm] (x: Tensor, a: Tensor, b: Tensor; alpha: f64 = "1.0", beta: f64 = "1.0")
        => x.addmm(&a, &b, alpha, beta);
    [tensordot] (x: Tensor, other: Tensor, axes: Axes, other_axes: Axes)
        => x.tensordot(&other, axes.of(&x), other_axes.of(&other));
    [gather_mm] (x: Tensor, other: Tensor, indices: Indices, other_indices: Indices)
        => x.gather_mm(&other, &indices.0, &other_indices.0);
    [segmented_mm] (x: Tensor, other: Tensor, segments: Indices) => x.segmented_mm(&other, &segments.0);
    [mask_blocks] (x: Tensor, mask: Tensor, size: usize) => x.mask_blocks(&mask, size);
    [convolve] (x: Tensor, other: Tensor; mode: ConvolveMode = ":full") => x.convolve(&other, mode);

    // Linear algebra and Fourier transforms
    [trace det inv pinv cholesky cholesky_inv svdvals eigvals eigvalsh hadamard_transform] (x: Tensor)
        => this!(Tensor)(&x);
    [qr eig eigh slogdet lu_factor] (x: Tensor) -> (Tensor, Tensor) => this!(Tensor)(&x);
    [svd lu] (x: Tensor) -> (Tensor, Tensor, Tensor) => this!(Tensor)(&x);
    [solve_triangular] (x: Tensor, other: Tensor; triangle: Triangle = ":lower")
        => x.solve_triangular(&other, triangle);
    [tri_inv] (x: Tensor; triangle: Triangle = ":lower") => x.tri_inv(triangle);
    [fft ifft rfft] (x: Tensor; axis: Axes = "-1") => this!(Tensor)(&x, axis.of(&x));
    [irfft] (x: Tensor, length: i64; axis: Axes = "-1") => x.irfft(length, axis.of(&x));
    [fftshift ifftshift] (x: Tensor; axis: Axes = "nil") => this!(Tensor)(&x, axis.of(&x));

    // Storage and derivatives
    [cast view] (x: Tensor, dtype: DType) => this!(Tensor)(&x, dtype);
    [to_device] (x: Tensor, device: Device) => x.to_device(device);
    [contiguous zeros_like ones_like] (x: Tensor) => this!(Tensor)(&x);
    [full_like] (x: Tensor, value: Operand)
        => value.meeting(x.dtype()).cast(x.dtype()).to_device(x.device()).broadcast_to(x.all_dims());
    [depends] (x: Tensor, others: Tensors) => x.depends(&others.each());
    [stop_gradient] (x: Viewed) => x.0.stop_gradient();
    [frozen] (x: Viewed, is_frozen: bool = "true") => x.0.frozen(is_frozen);
}}

table! { CONSTRUCTORS for ["Tensor."] with call {
    [concat stack] (tensors: Vec<Tensor>; axis: i64 = "0") => {
        let is_short = tensors.len() <= FEW_PARTS || call.backlog.get().is_short();
        offload_unless(is_short, call, move || Ok(this!(Tensor)(&tensors, axis)))?
    };
    [full] (shape: Vec<i64>, value: Operand; dtype: DType = ":f32", device: Device = "nil")
        => value.meeting(dtype).cast(dtype).to_device(device).broadcast_to(shape);
    [linspace] (start: f64, stop: f64, count: i64; dtype: DType = ":f32", device: Device = "nil")
        => Tensor::linspace(start, stop, count, dtype).to_device(device);
    [eye bartlett blackman hamming hanning] (size: i64; dtype: DType = ":f32", device: Device = "nil")
        => this!(Tensor)(size, dtype).to_device(device);
    [eye_offset tri] (rows: i64, columns: i64 = "rows"; diagonal: i64 = "0", dtype: DType = ":f32",
        device: Device = "nil") => this!(Tensor)(rows, columns, diagonal, dtype).to_device(device);
    [fftfreq rfftfreq] (length: i64; spacing: f64 = "1.0", device: Device = "nil")
        => this!(Tensor)(length, spacing).to_device(device);
    [complex] (real: Tensor, imaginary: Tensor) => Tensor::complex(&real, &imaginary);
    [broadcast_shapes] (first: Vec<i64>, second: Vec<i64>) -> Vec<i64> => {
        Tensor::broadcast_shapes(first, second)?
            .into_iter()
            .map(|size| size.get())
            .collect::<tallow::Result<_>>()?
    };
    [einsum] (equation: String, operands: Tensors) => Tensor::einsum(&equation, &operands.each());
    [einsum_path] (equation: String, operands: Tensors) -> Vec<(usize, usize)>
        => Tensor::einsum_path(&equation, &operands.each())?;
}}

table! { RANDOM for ["Key#"] {
    [uniform normal gumbel laplace] (key: Key, shape: Sizes; dtype: DType = ":f32")
        => this!(Key)(&key, shape.0, dtype);
    [bits] (key: Key, shape: Sizes) => key.bits(shape.0);
    [truncated_normal] (key: Key, low: Operand, high: Operand, shape: Sizes; dtype: DType = ":f32")
        => operand!(low, high => key.truncated_normal(low, high, shape.0, dtype));
    [multivariate_normal] (key: Key, mean: Tensor, covariance: Tensor, shape: Sizes)
        => key.multivariate_normal(&mean, &covariance, shape.0);
    [bernoulli] (key: Key, probability: Operand, shape: Sizes)
        => operand!(probability => key.bernoulli(probability, shape.0));
    [randint] (key: Key, low: Operand, high: Operand, shape: Sizes)
        => operand!(low, high => key.randint(low, high, shape.0));
    [permutation] (key: Key, length: i64) => key.permutation(length);
    [categorical] (key: Key, logits: Tensor; axis: i64 = "-1") => key.categorical(&logits, axis);
    [split_stacked] (key: Key, count: i64) -> Key => key.split_stacked(count);
    [fold_in] (key: Key, data: Operand) -> Key => operand!(data => key.fold_in(data));
}}

fn positions(indices: &[Indices]) -> Vec<&Tensor> {
    indices.iter().map(|indices| &indices.0).collect()
}

/// Without axes, it drops all that have size 1.
fn squeeze(x: &Tensor, axes: Option<Axes>) -> Result<Tensor> {
    Ok(match axes {
        Some(axes) => x.squeeze(axes.of(x)),
        None => x.reshape(x.shape()?.into_iter().filter(|&size| size != 1).collect::<Vec<_>>()),
    })
}

fn chunk(x: &Tensor, count: usize, axis: i64) -> Result<Vec<Tensor>> {
    match at_most(MAX_PARTS, count)? {
        0 => Err(Failure::Argument("count: there must be at least one part".into())),
        _ => Ok(x.split(vec![x.dim(axis) / count; count], axis)),
    }
}
