//! Matrix products.

use smallvec::SmallVec;
use tallow_kernels::gemm::{self, Deep, Elements, Epilogue, Matrix, Packed, Rhs};
use tallow_kernels::pool;

use super::elementwise::{cast, vector_unary};
use super::{dense_copy, split};
use crate::array::{Array, Layout};
use crate::backend::{Inputs, MAX_STAGES, Stage};
use crate::{DType, Result};

/// From this many rows on, the kernel would pack the right side anyway, so a weight's packed form is free.
const ROWS_THAT_PACK: usize = 64;

/// Products of at least this many multiplications keep all threads busy one at a time.
const LARGE_PRODUCT: usize = 1 << 24;

/// An epilogue stage with its operand.
pub(super) enum Prepared {
    Bias(Array),
    Residual(Array),
    Activation(tallow_kernels::map::Unary),
}

impl Prepared {
    /// The kernels' form of the stage.
    pub fn whole(&self) -> Epilogue<'_> {
        match self {
            Self::Bias(bias) => Epilogue::Bias(bias.as_dense().unwrap_or_default()),
            Self::Residual(all) => Epilogue::Residual(all.as_dense().unwrap_or_default()),
            Self::Activation(function) => Epilogue::Activation(*function),
        }
    }
}

pub(super) fn matmul(inputs: &mut Inputs, epilogue: &[Stage], shape: &[usize]) -> Result<Array> {
    let [a, b, addends @ ..] = &mut inputs[..] else { unreachable!("a product has two sides") };
    let (dtype, mut addends) = (a.dtype, addends.iter_mut().map(Array::take));
    let next_addend = || addends.next().expect("each stage has its addend");
    if shape.contains(&0) {
        return Array::stale(dtype, shape);
    }
    if b.layout.rank() == 2 && a.layout.rank() != 2 {
        *a = stacked_rows(a.take())?;
    }
    let product = match dtype {
        DType::F64 => dense_products(a.take(), b.take(), shape, DType::F64, gemm::gemm_f64),
        _ if !dtype.is_float() => dense_products(a.take(), b.take(), shape, DType::I64, integer_product),
        _ if epilogue.is_empty() => float_products(a, b, &[], shape),
        _ => float_products(a, b, &prepare(epilogue, next_addend)?, shape),
    };
    if dtype == DType::F32 { product } else { cast(product?, dtype) }
}

/// A vector, or a batch of matrices, as one matrix.
fn stacked_rows(a: Array) -> Result<Array> {
    let (outer, inner) = a.shape().split_at(a.layout.rank() - 1);
    match a.layout.reshape(&[outer.iter().product(), inner[0]]) {
        Some(layout) => Ok(Array { layout, ..a }),
        None => stacked_rows(dense_copy(a)?),
    }
}

/// An item for each stage of an epilogue, and for a convolution's own bias.
pub(super) type PerStage<T> = SmallVec<[T; MAX_STAGES + 1]>;

pub(super) fn prepare(
    epilogue: &[Stage],
    mut next_addend: impl FnMut() -> Array,
) -> Result<PerStage<Prepared>> {
    let mut prepared = SmallVec::new();
    for stage in epilogue {
        prepared.push(match *stage {
            Stage::Apply(function) => {
                Prepared::Activation(vector_unary(function).expect("only these are fused"))
            }
            Stage::Add => {
                let addend = next_addend();
                let last = addend.layout.rank() - 1;
                if addend.layout.select(0..last).is_uniform() {
                    Prepared::Bias(dense_copy(addend.viewed(|layout| layout.select([last])))?)
                } else {
                    Prepared::Residual(dense_copy(addend)?)
                }
            }
        });
    }
    Ok(prepared)
}

/// The whole buffer of an array of `f32` or a half type.
pub(super) fn elements(x: &Array) -> Elements<'_> {
    match x.dtype {
        DType::F16 => Elements::F16(x.data()),
        DType::BF16 => Elements::BF16(x.data()),
        _ => Elements::F32(x.data()),
    }
}

/// The matrix in the last two axes of `x` that starts at `offset`.
fn matrix(x: &Array, offset: usize) -> Matrix<'_> {
    let (Layout { shape, strides, .. }, last) = (&x.layout, x.layout.rank() - 1);
    Matrix {
        data: elements(x),
        offset,
        rows: shape[last - 1],
        cols: shape[last],
        row_stride: strides[last - 1],
        col_stride: strides[last],
    }
}

fn float_products(a: &Array, b: &Array, stages: &[Prepared], shape: &[usize]) -> Result<Array> {
    let (first_a, first_b) = (matrix(a, a.layout.offset), matrix(b, b.layout.offset));
    let (m, k, n) = (first_a.rows, first_a.cols, first_b.cols);
    // Reading a part of a mapped matrix maps the pages of the rest too, and they stay until it is packed.
    let is_mapped_part = b.buffer.is_shared() && k * n * b.dtype.size() < b.buffer.bytes().len();
    // A single column is summed in another order once it is packed, which would change a later call's bits.
    let packed = (b.layout.rank() == 2 && k > 0 && n > 1 && Deep::new(first_a, first_b).is_none())
        .then(|| b.buffer.packed(&b.layout, m >= ROWS_THAT_PACK || is_mapped_part, || Packed::new(first_b)))
        .flatten();
    let panels = packed.as_deref().map(Packed::panels);
    let [a_batch, b_batch] = [a, b].map(|x| x.layout.select(0..x.layout.rank() - 2));
    let product = |index: usize, out: &mut [f32]| {
        let epilogue = stages.iter().map(|stage| stage.whole().part(index * m * n..(index + 1) * m * n));
        let epilogue: PerStage<_> = epilogue.collect();
        let a = Matrix { offset: a_batch.offset_at(index), ..first_a };
        let b = Matrix { offset: b_batch.offset_at(index), ..first_b };
        match Deep::new(a, b) {
            Some(deep) => deep.multiply(&epilogue, out),
            None => gemm::gemm(a, panels.map_or(Rhs::Plain(b), Rhs::Packed), &epilogue, out),
        }
    };
    Array::build(DType::F32, shape, |out| for_each_product(out, (m, k, n), product))
}

/// Spreads a batch of small products over the pool. Large ones run in turn, and spread themselves.
fn for_each_product<T: Send>(
    out: &mut [T],
    (m, k, n): (usize, usize, usize),
    product: impl Fn(usize, &mut [T]) + Sync,
) {
    let in_turn = |first: usize, out: &mut [T]| {
        (first..).zip(out.chunks_mut(m * n)).for_each(|(i, out)| product(i, out))
    };
    let (batch, multiplications) = (out.len() / (m * n), (m * n).saturating_mul(k));
    if batch == 1 || (multiplications >= LARGE_PRODUCT && batch < 4 * pool::threads()) {
        return in_turn(0, out);
    }
    split(out, m * n, m * n + multiplications / 16, in_turn);
}

type DenseKernel<T> = fn(&[T], &[T], usize, usize, usize, &mut [T]);

fn dense_products<T>(
    a: Array,
    b: Array,
    shape: &[usize],
    dtype: DType,
    kernel: DenseKernel<T>,
) -> Result<Array>
where
    T: bytemuck::Pod + Send + Sync,
{
    let (a, b) = (dense_copy(cast(a, dtype)?)?, dense_copy(cast(b, dtype)?)?);
    let (m, k, n) = (a.shape()[a.layout.rank() - 2], a.shape()[a.layout.rank() - 1], shape[shape.len() - 1]);
    let (a, b) = (a.as_dense().unwrap_or_default(), b.as_dense().unwrap_or_default());
    Array::build(dtype, shape, |out| {
        for_each_product(out, (m, k, n), |i, out| {
            kernel(&a[i * m * k..][..m * k], &b[i * k * n..][..k * n], m, k, n, out)
        });
    })
}

fn integer_product(a: &[i64], b: &[i64], _: usize, k: usize, n: usize, out: &mut [i64]) {
    split(out, n, n * k, |first_row, out| {
        for (row, out) in (first_row..).zip(out.chunks_mut(n)) {
            out.fill(0);
            for (&a, b) in a[row * k..][..k].iter().zip(b.chunks(n)) {
                out.iter_mut().zip(b).for_each(|(out, &b)| *out = out.wrapping_add(a.wrapping_mul(b)));
            }
        }
    });
}
