//! Factorisations and the triangular solve, of batches of float matrices. They compute in `f64` on the host.

use tallow_numerics::{self as numerics, Failure, Matrix};

use super::rules::not_linear;
use super::{Batch, MultiRules, Tangents, Transposition};
use crate::error::{bail, ensure};
use crate::shape::Spec;
use crate::{DType, Dim, Result, Tensor, Triangle, c64, keep};

/// The outputs are those of the functions of the same names in `tallow_numerics`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Linalg {
    Cholesky,
    Qr,
    Lu,
    Eigh,
    Eig,
    Svd,
    /// Takes a second input with the same batch and as many rows.
    SolveLower,
}

impl Linalg {
    fn run(self, a: Matrix, b: Matrix) -> Result<Vec<Vec<f64>>, Failure> {
        Ok(match self {
            Self::Lu => numerics::lu(a).into(),
            _ if a.values.is_empty() => Vec::new(),
            Self::Cholesky => vec![numerics::cholesky(a)?],
            Self::Qr => numerics::qr(a).into(),
            Self::Eigh => numerics::eigh(a)?.into(),
            Self::Eig => numerics::eig(a)?.into(),
            Self::Svd => numerics::svd(a)?.into(),
            Self::SolveLower => vec![numerics::solve_lower(a, b)?],
        })
    }
}

impl MultiRules for Linalg {
    fn name(&self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::Qr => "qr",
            Self::Lu => "lu",
            Self::Eigh => "eigh",
            Self::Eig => "eig",
            Self::Svd => "svd",
            Self::SolveLower => "solve_lower",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>> {
        let Spec { ref shape, dtype } = *inputs[0];
        dtype.check_real()?;
        let [ref batch @ .., m, n] = shape[..] else {
            bail!(Shape, "expected a matrix, but the shape is {shape}")
        };
        let fits = matches!(self, Self::Qr | Self::Lu | Self::Svd) || m.equals(n)?;
        ensure!(fits, Shape, "expected a square matrix, but the shape is {shape}");
        let spec = |sizes: &[Dim], dtype| Spec { shape: [batch, sizes].concat()[..].into(), dtype };
        let k = m.min(n);
        Ok(match self {
            Self::Cholesky => vec![inputs[0].clone()],
            Self::Qr => vec![spec(&[m, k], dtype), spec(&[k, n], dtype)],
            Self::Lu => vec![inputs[0].clone(), spec(&[m], DType::I64), spec(&[k], DType::I64)],
            Self::Eigh => vec![spec(&[n], dtype), inputs[0].clone()],
            Self::Eig => vec![spec(&[n], DType::C64), spec(&[n, n], DType::C64)],
            Self::Svd => vec![spec(&[m, k], dtype), spec(&[k], dtype), spec(&[k, n], dtype)],
            Self::SolveLower => vec![inputs[1].clone()],
        })
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let specs = self.infer(&inputs.iter().map(Tensor::spec).collect::<Result<Vec<_>>>()?)?;
        let batches = inputs.iter().map(Matrices::read).collect::<Result<Vec<_>>>()?;
        let (a, b, mut outputs) = (&batches[0], &batches[batches.len() - 1], vec![Vec::new(); specs.len()]);
        for index in 0..a.count {
            match self.run(a.get(index), b.get(index)) {
                Ok(results) => outputs.iter_mut().zip(results).for_each(|(all, result)| all.extend(result)),
                Err(failure) if a.count == 1 => bail!(InvalidInput, "the matrix {failure}"),
                Err(failure) => bail!(InvalidInput, "matrix {index} of the batch {failure}"),
            }
        }
        let tensor = |(values, Spec { shape, dtype }): (Vec<f64>, Spec)| match dtype {
            DType::C64 => Tensor::from_vec(
                values.chunks(2).map(|z| c64::new(z[0] as f32, z[1] as f32)).collect(),
                shape,
            ),
            _ => Tensor::from_vec(values, shape).cast(dtype),
        };
        Ok(outputs.into_iter().zip(specs).map(tensor).collect())
    }

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        let (t, y) = (&at.or_zeros(0), at.outputs);
        // These two take their input to be symmetric, so their gradients are too, as in PyTorch.
        let symmetric = || (t + t.t()) * 0.5;
        let tangents = match self {
            Self::Cholesky => {
                let inner = solve_lower(&y[0], &solve_lower(&y[0], &symmetric()).t());
                vec![y[0].matmul(&((inner.tril(0) + inner.tril(-1)) * 0.5))]
            }
            Self::Qr => qr_tangents(t, &y[0], &y[1]),
            Self::Lu => return Ok(vec![Some(lu_tangent(t, &y[0], &y[1])), None, None]),
            Self::Eigh => {
                let mixed = y[1].t().matmul(&symmetric()).matmul(&y[1]);
                vec![mixed.diagonal(0), y[1].matmul(&over_gaps(&mixed, &y[0]))]
            }
            Self::Eig => eig_tangents(t, &y[0], &y[1]),
            Self::Svd => svd_tangents(t, &y[0], &y[1], &y[2].t())?,
            Self::SolveLower => {
                let change =
                    Tangents::sum([at.term(0, |t| -t.tril(0).matmul(&y[0])), at.term(1, Tensor::clone)]);
                return Ok(vec![change.map(|change| solve_lower(&at.inputs[0], &change))]);
            }
        };
        Ok(tangents.into_iter().map(Some).collect())
    }

    fn transpose(&self, linear: &mut Transposition, cotangents: &[Option<Tensor>]) -> Result<()> {
        let (Self::SolveLower, false, [Some(cotangent)]) = (self, linear.is_linear(0), cotangents) else {
            return not_linear(self.name());
        };
        let a = &linear.inputs[0];
        linear.give(1, || a.t().solve_triangular(cotangent, Triangle::Upper));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>> {
        batch.through_several(*self)
    }
}

/// The elements of a batch of matrices.
struct Matrices {
    count: usize,
    rows: usize,
    columns: usize,
    values: Vec<f64>,
}

impl Matrices {
    fn read(x: &Tensor) -> Result<Matrices> {
        let (rows, columns) = (x.dim(-2).size()?, x.dim(-1).size()?);
        // Without rows no output has elements, however large the batch.
        let count = if rows == 0 { 0 } else { x.shape()?[..x.rank() - 2].iter().product() };
        Ok(Matrices { count, rows, columns, values: x.to_vec()? })
    }

    fn get(&self, index: usize) -> Matrix<'_> {
        let (rows, columns) = (self.rows, self.columns);
        Matrix { rows, columns, values: &self.values[index * rows * columns..][..rows * columns] }
    }
}

fn solve_lower(lower: &Tensor, b: &Tensor) -> Tensor {
    lower.solve_triangular(b, Triangle::Lower)
}

/// `b · upper⁻¹`.
fn over_upper(b: &Tensor, upper: &Tensor) -> Tensor {
    solve_lower(&upper.t(), &b.t()).t()
}

/// `x[i, j] / (values[j] - values[i])`, with zeros on the diagonal.
fn over_gaps(x: &Tensor, values: &Tensor) -> Tensor {
    let is_diagonal = Tensor::eye(values.dim(-1), DType::Bool);
    is_diagonal.select(0, x) / is_diagonal.select(1, values.unsqueeze(-2) - values.unsqueeze(-1))
}

/// `Qᵀ dQ` is skew and `dR R⁻¹` is upper-triangular, which tells them apart in their sum, `Qᵀ t R⁻¹`.
fn qr_tangents(t: &Tensor, q: &Tensor, r: &Tensor) -> Vec<Tensor> {
    let k = q.dim(-1);
    let scaled = over_upper(&t.narrow(-1, 0, k), &r.narrow(-1, 0, k));
    let sum = q.t().matmul(&scaled);
    let skew = sum.tril(-1) - sum.tril(-1).t();
    vec![q.matmul(&(&skew - sum)) + scaled, (q.t().matmul(t) - skew.matmul(r)).triu(0)]
}

/// `L⁻¹ dL` is strictly lower-triangular and `dU U⁻¹` upper-triangular, which tells them apart in `L⁻¹ P t U⁻¹`.
fn lu_tangent(t: &Tensor, packed: &Tensor, order: &Tensor) -> Tensor {
    let (m, n) = (packed.dim(-2), packed.dim(-1));
    // Only columns with something below the diagonal matter, so the last pivot of a square may be zero.
    let used = (m - 1).max(0).min(n);
    let widened = |x: Tensor, width: Dim| x.pad(&[(Dim::ZERO, width - used)], 0);
    let lower = widened(packed.tril(-1).narrow(-1, 0, used), m) + Tensor::eye(m, packed.dtype());
    let upper = packed.triu(0).narrow(-2, 0, used);
    let reduced = solve_lower(&lower, &t.take_along_axis(&order.unsqueeze(-1), -2));
    let below = over_upper(&reduced.narrow(-1, 0, used), &upper.narrow(-1, 0, used)).tril(-1);
    widened(lower.matmul(&below), n) + (reduced - below.matmul(&upper)).triu(0)
}

fn eig_tangents(t: &Tensor, values: &Tensor, vectors: &Tensor) -> Vec<Tensor> {
    let mixed = vectors.solve(&t.matmul(vectors));
    let free = vectors.matmul(&over_gaps(&mixed, values));
    // Each vector must keep its length, and its largest element must stay real.
    let growth = (vectors.conj() * &free).real().sum(keep(-2));
    let largest = vectors.abs().argmax(keep(-2));
    let turn = free.imag().take_along_axis(&largest, -2) / vectors.real().take_along_axis(&largest, -2);
    vec![mixed.diagonal(0), free - vectors * Tensor::complex(&growth, &turn)]
}

fn svd_tangents(t: &Tensor, u: &Tensor, s: &Tensor, v: &Tensor) -> Result<Vec<Tensor>> {
    let (mixed, scales) = (u.t().matmul(t).matmul(v), s.unsqueeze(-2));
    // The rule for `U`. That for `V` is the same, on the transposed matrix.
    let side = |t: &Tensor, u: &Tensor, v: &Tensor, mixed: &Tensor| -> Result<Tensor> {
        let scaled = mixed * &scales;
        let turn = u.matmul(&over_gaps(&(scaled.t() + scaled), &s.square()));
        let is_tall = t.dim(-1).is_below(t.dim(-2))?;
        Ok(if is_tall { turn + (t.matmul(v) - u.matmul(mixed)) / &scales } else { turn })
    };
    Ok(vec![side(t, u, v, &mixed)?, mixed.diagonal(0), side(&t.t(), v, u, &mixed.t())?.t()])
}
