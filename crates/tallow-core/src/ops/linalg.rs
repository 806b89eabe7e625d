//! Linear algebra on the last two axes; earlier ones are a batch. Integers give `f32`.
//!
//! A matrix that has no result, such as a singular one in `solve`, is an error when the result is computed.

use super::several;
use crate::error::ensure;
use crate::primitive::Linalg;
use crate::shape::Shape;
use crate::tensor::op;
use crate::{DType, Dim, Result, Tensor, custom_jvp};

/// The half of a matrix, with its diagonal, that an op reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above the diagonal.
    Upper,
}

impl Tensor {
    /// Runs `body` in at least single precision, and rounds its float results to this tensor's.
    fn factored<const N: usize>(
        &self,
        body: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        let dtype = self.dtype().or_f32();
        let round = |result: Tensor| if result.dtype().is_float() { result.cast(dtype) } else { result };
        Ok(body(&self.cast(dtype.widened()))?.map(round))
    }

    fn factors<const N: usize>(&self, primitive: Linalg) -> Result<[Tensor; N]> {
        self.factored(|a| {
            let factors = Tensor::apply_several(primitive, &[a])?;
            Ok(std::array::from_fn(|index| factors[index].clone()))
        })
    }

    /// The size of a square matrix.
    fn side(&self) -> Result<Dim> {
        let [rows, columns] = self.matrix_sizes()?;
        ensure!(rows.equals(columns)?, Shape, "expected a square matrix, but the shape is {}", self.sizes()?);
        Ok(rows)
    }

    /// The lower-triangular `L` with `L Lᵀ = A`, from the lower triangle of a positive definite `A`.
    #[track_caller]
    pub fn cholesky(&self) -> Tensor {
        op("cholesky", || self.factors(Linalg::Cholesky).map(|[lower]| lower))
    }

    /// The reduced factors of `A = Q R`: for `[m, n]` and `k = min(m, n)`, orthonormal columns `[m, k]` and an
    /// upper triangle `[k, n]` whose diagonal isn't negative.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (q, r) = Tensor::new([[3.0f32], [4.0]]).qr();
    /// assert_eq!((q.to_vec::<f32>()?, r.item::<f32>()?), (vec![0.6, 0.8], 5.0));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn qr(&self) -> (Tensor, Tensor) {
        several("qr", || self.factors(Linalg::Qr)).into()
    }

    /// The reduced factors of `A = U diag(S) Vᵀ`, as `(U, S, Vᵀ)` with `S` descending.
    ///
    /// The largest element of each column of `U` is positive. Where singular values repeat the vectors have
    /// no derivative, and theirs is infinite or NaN.
    #[track_caller]
    pub fn svd(&self) -> (Tensor, Tensor, Tensor) {
        several("svd", || self.factors(Linalg::Svd)).into()
    }

    /// The singular values, descending.
    #[track_caller]
    pub fn svdvals(&self) -> Tensor {
        op("svdvals", || Ok(self.svd().1))
    }

    /// The ascending eigenvalues of a symmetric matrix, from its lower triangle, and its eigenvectors as
    /// columns. Signs and derivatives are as in [`svd`](Tensor::svd).
    #[track_caller]
    pub fn eigh(&self) -> (Tensor, Tensor) {
        several("eigh", || self.factors(Linalg::Eigh)).into()
    }

    /// The eigenvalues of [`eigh`](Tensor::eigh).
    #[track_caller]
    pub fn eigvalsh(&self) -> Tensor {
        op("eigvalsh", || Ok(self.eigh().0))
    }

    /// The `c64` eigenvalues of a real square matrix, by ascending real and then imaginary part, and its
    /// eigenvectors as columns. Each has unit length, and its largest element is real and positive.
    #[track_caller]
    pub fn eig(&self) -> (Tensor, Tensor) {
        several("eig", || self.factors(Linalg::Eig)).into()
    }

    /// The eigenvalues of [`eig`](Tensor::eig).
    #[track_caller]
    pub fn eigvals(&self) -> Tensor {
        op("eigvals", || Ok(self.eig().0))
    }

    /// `(P, L, U)` with partial pivoting, where row `i` of `A` is row `P[i]` of `L U`, and `L` has a unit diagonal.
    #[track_caller]
    pub fn lu(&self) -> (Tensor, Tensor, Tensor) {
        several("lu", || {
            let [packed, order] = self.factors(Linalg::Lu)?;
            let [m, n] = self.matrix_sizes()?;
            let lower =
                packed.narrow(-1, 0, m.min(n)).tril(-1) + Tensor::eye_offset(m, m.min(n), 0, packed.dtype());
            Ok([order.argsort(-1), lower, packed.narrow(-2, 0, m.min(n)).triu(0)])
        })
        .into()
    }

    /// The `L` and `U` of [`lu`](Tensor::lu) in one matrix, and the row, counted from 0, that each step swapped
    /// with its own.
    #[track_caller]
    pub fn lu_factor(&self) -> (Tensor, Tensor) {
        several("lu_factor", || self.factors(Linalg::Lu).map(|[packed, _, pivots]| [packed, pivots])).into()
    }

    /// Checks the system `self · x = b`, and solves it with `b` as matrices of the same dtype and rank.
    fn system(&self, b: &Tensor, solve: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let (side, shape, given) = (self.side()?, self.sizes()?, b.sizes()?);
        let columns = if given.len() == 1 { b.unsqueeze(-1) } else { b.clone() };
        ensure!(columns.matrix_sizes()?[0].equals(side)?, Shape, "{shape} and {given} differ in their rows");
        let (dtype, rank) = (self.dtype().promote(b.dtype()).or_f32(), shape.len().max(given.len()));
        let [a, columns] = [self, &columns].map(|matrix| matrix.cast(dtype.widened()).atleast(rank));
        let x = solve(&a, &columns)?.cast(dtype);
        Ok(if given.len() == 1 { x.squeeze(-1) } else { x })
    }

    /// The `x` with `A x = b`, from one triangle of `A`. `b` is a vector or matrices, and batches broadcast.
    #[track_caller]
    pub fn solve_triangular(&self, b: &Tensor, triangle: Triangle) -> Tensor {
        let lower = |a: &Tensor, b: &Tensor| -> Result<Tensor> {
            let outer = a.rank() - 2;
            let batch = Shape::from(&a.sizes()?[..outer]).broadcast(&b.sizes()?[..outer].into())?;
            let [a, b] = [a, b].map(|x| x.broadcast_to([&batch[..], &[x.dim(-2), x.dim(-1)]].concat()));
            Ok(Tensor::apply_several(Linalg::SolveLower, &[&a, &b])?.remove(0))
        };
        op("solve_triangular", || match triangle {
            Triangle::Lower => self.system(b, &lower),
            Triangle::Upper => self.system(b, &|a, b| Ok(lower(&a.flip([-2, -1]), &b.flip(-2))?.flip(-2))),
        })
    }

    /// The `x` with `A x = b`. `b` is a vector or matrices, batches broadcast, and both may be complex.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::new([[0.0, 2.0], [4.0, 0.0]]).solve(&Tensor::new([6.0, 8.0]));
    /// assert_eq!(x.to_vec::<f64>()?, [2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Tensor {
        op("solve", || {
            self.system(b, &|a, b| {
                if a.dtype().is_complex() {
                    let [real, imaginary] = &a.parts();
                    let rows =
                        [Tensor::concat(&[real, &-imaginary], -1), Tensor::concat(&[imaginary, real], -1)];
                    let [real, imaginary] =
                        Tensor::concat(&rows, -2).solve(&Tensor::concat(&b.parts(), -2)).chunk(-2);
                    return Ok(Tensor::complex(&real, &imaginary));
                }
                let [packed, order] = a.factors(Linalg::Lu)?;
                let lower = Tensor::eye(a.dim(-1), DType::Bool).select(1, &packed);
                let halfway =
                    lower.solve_triangular(&b.take_along_axis(&order.unsqueeze(-1), -2), Triangle::Lower);
                Ok(packed.solve_triangular(&halfway, Triangle::Upper))
            })
        })
    }

    /// The inverse. [`solve`](Tensor::solve) is faster and more accurate than multiplying by it.
    #[track_caller]
    pub fn inv(&self) -> Tensor {
        op("inv", || Ok(self.solve(&Tensor::eye(self.side()?, self.dtype()))))
    }

    /// The inverse of one triangle of a matrix.
    #[track_caller]
    pub fn tri_inv(&self, triangle: Triangle) -> Tensor {
        op("tri_inv", || Ok(self.solve_triangular(&Tensor::eye(self.side()?, self.dtype()), triangle)))
    }

    /// The inverse of the matrix that this is the [`cholesky`](Tensor::cholesky) factor of.
    #[track_caller]
    pub fn cholesky_inv(&self) -> Tensor {
        self.in_full_precision("cholesky_inv", |lower| {
            let inverse = lower.tri_inv(Triangle::Lower);
            inverse.t().matmul(&inverse)
        })
    }

    /// The pseudo-inverse. Singular values under `max(m, n) · epsilon` times the largest count as zero.
    #[track_caller]
    pub fn pinv(&self) -> Tensor {
        let inverse = |a: &Tensor| {
            let (u, s, v_t) = a.svd();
            let largest = s.narrow(-1, 0, s.dim(-1).min(1)).sum(crate::keep(-1));
            let counts = s.gt(largest * a.dtype().epsilon() * a.dim(-2).max(a.dim(-1)));
            (v_t.t() * counts.select(1 / &s, 0).unsqueeze(-2)).matmul(&u.t())
        };
        // Golub and Pereyra's formula, which unlike the singular vectors' holds where singular values repeat.
        let tangent = |a: &Tensor, p: &Tensor, t: &Tensor| {
            let (left, right) = (p.matmul(&p.t().matmul(&t.t())), t.t().matmul(&p.t()).matmul(p));
            &left - left.matmul(a).matmul(p) + &right - p.matmul(&a.matmul(&right)) - p.matmul(t).matmul(p)
        };
        self.in_full_precision("pinv", |a| custom_jvp(inverse, tangent, a))
    }

    /// The diagonal of the `U` of a square matrix, and the sign of its row swaps.
    fn pivots(&self) -> Result<[Tensor; 2]> {
        let steps = Tensor::arange(self.side()?);
        let [packed, _, swaps] = self.factors(Linalg::Lu)?;
        Ok([packed.diagonal(0), (1 - swaps.ne(steps).sum(-1) % 2 * 2).cast(packed.dtype())])
    }

    /// The determinant. Its derivative is an error where an earlier pivot than the last is exactly zero.
    #[track_caller]
    pub fn det(&self) -> Tensor {
        self.in_full_precision("det", |a| {
            a.pivots().map_or_else(Tensor::from, |[diagonal, sign]| diagonal.prod(-1) * sign)
        })
    }

    /// The sign of the determinant and the logarithm of its magnitude, which doesn't overflow.
    #[track_caller]
    pub fn slogdet(&self) -> (Tensor, Tensor) {
        several("slogdet", || {
            self.factored(|a| {
                let [diagonal, sign] = a.pivots()?;
                Ok([diagonal.sign().prod(-1) * sign, diagonal.abs().log().sum(-1)])
            })
        })
        .into()
    }
}
