//! Factorisations, which compute in `f64`, and Fourier transforms.

use tallow_kernels::pool;
use tallow_numerics::{self as numerics, Failure, Fourier, Matrix, with_room};

use super::dense_copy;
use crate::array::Array;
use crate::backend::Outputs;
use crate::error::bail;
use crate::per_axis::PerAxis;
use crate::primitive::{Fft, Linalg};
use crate::scalar::Scalar;
use crate::{DType, Result, c64};

/// About how many elements one thread transforms at a time.
const TASK_ELEMENTS: usize = 8 << 10;

pub(crate) fn transform(fft: Fft, x: Array) -> Result<Array> {
    let (length, x) = (x.shape()[x.layout.rank() - 1], dense_copy(x)?);
    Array::build(x.dtype, x.shape(), |out: &mut [c64]| {
        let (plan, rows) = (Fourier::new(length, fft.inverse), x.as_dense().unwrap_or_default());
        pool::for_each_chunk(out, TASK_ELEMENTS.next_multiple_of(length), |start, out| {
            out.copy_from_slice(&rows[start..][..out.len()]);
            plan.apply(out);
        });
    })
}

pub(crate) fn factorise(linalg: Linalg, inputs: &[Array]) -> Result<Outputs> {
    let (a, b) = (&inputs[0], &inputs[inputs.len() - 1]);
    let (batch, rows) = (&a.shape()[..a.layout.rank() - 2], a.shape()[a.layout.rank() - 2]);
    let [columns, width] = [a, b].map(|x| x.shape()[x.layout.rank() - 1]);
    let (mut outputs, mut lengths) = (Outputs::new(), [rows * columns, 0, 0, 0]);
    for (sizes, dtype) in linalg.outputs([rows, columns, rows.min(columns), width], b.dtype) {
        outputs.push(Array::stale(dtype, &batch.iter().chain(&sizes).copied().collect::<PerAxis<_>>())?);
        lengths[outputs.len()] = sizes.iter().product::<usize>() * dtype.size() / part_of(dtype).size();
    }
    // However large the batch, there may be nothing to do.
    if outputs.iter().all(|output| output.count() == 0) {
        return Ok(outputs);
    }
    let count = batch.iter().product();
    with_room(lengths, |[matrix, first, second, third]| {
        for index in 0..count {
            load(a, index, matrix);
            if linalg == Linalg::SolveLower {
                load(b, index, first);
            }
            match run(linalg, Matrix::new(rows, columns, matrix), [first, second, third]) {
                Ok(()) => outputs
                    .iter_mut()
                    .zip([&first, &second, &third])
                    .for_each(|(all, one)| store(one, all, index)),
                Err(failure) if count == 1 => bail!(InvalidInput, "the matrix {failure}"),
                Err(failure) => bail!(InvalidInput, "matrix {index} of the batch {failure}"),
            }
        }
        Ok(outputs)
    })
}

fn run(linalg: Linalg, a: Matrix, [first, second, third]: [&mut [f64]; 3]) -> Result<(), Failure> {
    match linalg {
        Linalg::Cholesky => numerics::cholesky(a, first)?,
        Linalg::Lu => numerics::lu(a, first, second, third),
        Linalg::SolveLower => numerics::solve_lower(a, first)?,
        Linalg::Qr => numerics::qr(a, first, second),
        Linalg::Eigh => numerics::eigh(a, first, second)?,
        Linalg::Eig => numerics::eig(a, first, second)?,
        Linalg::Svd => numerics::svd(a, first, second, third)?,
    }
    Ok(())
}

/// The real type that elements are made of.
fn part_of(dtype: DType) -> DType {
    if dtype.is_complex() { DType::F32 } else { dtype }
}

/// Reads one matrix of a batch.
fn load(batch: &Array, index: usize, matrix: &mut [f64]) {
    let (bytes, length) = (batch.buffer.bytes(), matrix.len());
    batch.layout.for_each_run(index * length..(index + 1) * length, |done, run| {
        let read = |offset| Scalar::from_bytes(&bytes[offset * batch.dtype.size()..], batch.dtype).float();
        matrix[done..].iter_mut().zip(run.offsets()).for_each(|(value, offset)| *value = read(offset));
    });
}

/// Writes one result of a batch.
fn store(values: &[f64], batch: &mut Array, index: usize) {
    let dtype = part_of(batch.dtype);
    let elements = batch.elements_mut::<u8>().chunks_exact_mut(dtype.size()).skip(index * values.len());
    for (element, &value) in elements.zip(values) {
        element.copy_from_slice(&Scalar::Float(value).to_bytes(dtype)[..dtype.size()]);
    }
}
