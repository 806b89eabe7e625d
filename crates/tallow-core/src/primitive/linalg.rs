//! Factorisations and the triangular solve, of batches of float matrices. They compute in `f64` on the host.

use smallvec::{SmallVec, smallvec};

use super::rules::not_linear;
use super::{Batch, MultiRules, Tangents, Transposition};
use crate::backend::factorise;
use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::shape::Spec;
use crate::{DType, Dim, Result, Tensor, Triangle, keep};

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
    /// The sizes and the dtype of each output for one matrix of `m` rows and `n` columns. `k` is the lesser of
    /// those, and `width` and `dtype` are the last input's.
    pub fn outputs<S: Copy>(
        self,
        [m, n, k, width]: [S; 4],
        dtype: DType,
    ) -> SmallVec<[(PerAxis<S>, DType); 3]> {
        let of = |sizes: &[S], dtype| (PerAxis::from_slice(sizes), dtype);
        match self {
            Self::Cholesky | Self::SolveLower => smallvec![of(&[m, width], dtype)],
            Self::Qr => smallvec![of(&[m, k], dtype), of(&[k, n], dtype)],
            Self::Lu => smallvec![of(&[m, n], dtype), of(&[m], DType::I64), of(&[k], DType::I64)],
            Self::Eigh => smallvec![of(&[n], dtype), of(&[m, n], dtype)],
            Self::Eig => smallvec![of(&[n], DType::C64), of(&[n, n], DType::C64)],
            Self::Svd => smallvec![of(&[m, k], dtype), of(&[k], dtype), of(&[k, n], dtype)],
        }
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
        let last = inputs[inputs.len() - 1];
        let outputs = self.outputs([m, n, m.min(n), last.shape.last().copied().unwrap_or(n)], last.dtype);
        let spec =
            |(sizes, dtype): (PerAxis<Dim>, _)| Spec { shape: [batch, &sizes].concat()[..].into(), dtype };
        Ok(outputs.into_iter().map(spec).collect())
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let outputs = factorise(*self, &inputs.iter().map(Tensor::array).collect::<Result<Vec<_>>>()?)?;
        Ok(outputs.into_iter().map(|output| Tensor::computed(output, inputs[0].device())).collect())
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
