//! Complex numbers, as pairs of `f32`.
//!
//! Primitives only move them. Their arithmetic is composed here from real ops, so every back end and transform
//! has it, and the gradient of a real loss is `∂/∂re + i ∂/∂im`, as in PyTorch.

use std::f64::consts::FRAC_PI_2;

use crate::error::{bail, ensure};
use crate::primitive::{Binary, Rules, Unary};
use crate::tensor::op;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// `c64` numbers from their real and imaginary parts, which broadcast.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let z = Tensor::complex(&Tensor::new(3.0), &Tensor::new(4.0));
    /// assert_eq!((&z * z.conj()).item::<c64>()?, c64::new(25.0, 0.0));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn complex(real: &Tensor, imaginary: &Tensor) -> Tensor {
        op("complex", || {
            let is_real = !real.dtype().is_complex() && !imaginary.dtype().is_complex();
            ensure!(is_real, DType, "the parts must be real");
            let parts = Tensor::broadcast_arrays([&real.cast(DType::F32), &imaginary.cast(DType::F32)]);
            Ok(Tensor::stack(&parts, -1).as_complex())
        })
    }

    /// A complex tensor as `f32`, with the two parts on a new last axis.
    pub(crate) fn to_parts(&self) -> Tensor {
        self.unsqueeze(-1).view(DType::F32)
    }

    /// Undoes [`to_parts`](Tensor::to_parts).
    pub(crate) fn as_complex(&self) -> Tensor {
        self.view(DType::C64).squeeze(-1)
    }

    /// The real and imaginary parts of a complex tensor.
    pub(super) fn parts(&self) -> [Tensor; 2] {
        let parts = self.to_parts();
        [parts.get(-1, 0), parts.get(-1, 1)]
    }

    /// The real part. A real tensor is its own.
    #[track_caller]
    pub fn real(&self) -> Tensor {
        op("real", || Ok(if self.dtype().is_complex() { self.to_parts().get(-1, 0) } else { self.clone() }))
    }

    /// The imaginary part. That of a real tensor is zero.
    #[track_caller]
    pub fn imag(&self) -> Tensor {
        op("imag", || {
            Ok(if self.dtype().is_complex() { self.to_parts().get(-1, 1) } else { self.zeros_like() })
        })
    }

    /// The complex conjugate. A real tensor is its own.
    #[track_caller]
    pub fn conj(&self) -> Tensor {
        op("conj", || {
            let flipped = || (self.to_parts() * Tensor::new([1.0f32, -1.0])).as_complex();
            Ok(if self.dtype().is_complex() { flipped() } else { self.clone() })
        })
    }

    /// The angle from the positive real axis, from -π to π.
    #[track_caller]
    pub fn angle(&self) -> Tensor {
        op("angle", || Ok(self.imag().atan2(self.real())))
    }
}

/// The parts in `f64`, where the square of any `f32` neither overflows nor underflows.
fn wide_parts(z: &Tensor) -> [Tensor; 2] {
    z.parts().map(|part| part.cast(DType::F64))
}

pub(super) fn cast(x: &Tensor, dtype: DType) -> Tensor {
    match dtype {
        DType::C64 => Tensor::complex(x, &Tensor::zeros((), DType::F32)),
        DType::Bool => x.to_parts().any(-1),
        _ => x.real().cast(dtype),
    }
}

pub(super) fn unary(function: Unary, z: &Tensor) -> Result<Tensor> {
    let [x, y] = &wide_parts(z);
    let complex = |real: Tensor, imaginary: Tensor| Tensor::complex(&real, &imaginary);
    let squared_length = || x * x + y * y;
    Ok(match function {
        Unary::Neg | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => {
            Tensor::apply(function, &[&z.to_parts()])?.as_complex()
        }
        Unary::Abs => squared_length().sqrt_flat_at_zero().cast(DType::F32),
        Unary::Sign => z / z.eq(0).select(1, z.abs()),
        Unary::Exp => complex(x.exp() * y.cos(), x.exp() * y.sin()),
        Unary::Expm1 => complex(x.expm1() * y.cos() - 2 * (y / 2).sin().square(), x.exp() * y.sin()),
        Unary::Log => complex(squared_length().log() / 2, y.atan2(x)),
        Unary::Log1p => complex((2 * x + squared_length()).log1p() / 2, y.atan2(x + 1)),
        Unary::Sqrt => {
            let (length, angle) = (squared_length().pow(0.25), y.atan2(x) / 2);
            // The sine of the complement is exactly 0 on the negative axis, where the cosine isn't.
            complex(&length * (FRAC_PI_2 - y.lt(0).select(-&angle, &angle)).sin(), length * angle.sin())
        }
        Unary::Sin => complex(x.sin() * y.cosh(), x.cos() * y.sinh()),
        Unary::Cos => complex(x.cos() * y.cosh(), -x.sin() * y.sinh()),
        Unary::Sinh => complex(x.sinh() * y.cos(), x.cosh() * y.sin()),
        Unary::Cosh => complex(x.cosh() * y.cos(), x.sinh() * y.sin()),
        Unary::Tan => quotient(&[x.tan(), y.tanh()], &[x.ones_like(), -x.tan() * y.tanh()]),
        Unary::Tanh => quotient(&[x.tanh(), y.tan()], &[x.ones_like(), x.tanh() * y.tan()]),
        _ => bail!(DType, "{} is not defined for {}", function.name(), z.dtype()),
    })
}

fn quotient([a, b]: &[Tensor; 2], [c, d]: &[Tensor; 2]) -> Tensor {
    let scale = c * c + d * d;
    Tensor::complex(&((a * c + b * d) / &scale), &((b * c - a * d) / &scale))
}

/// Both operands are complex, and have one shape.
pub(super) fn binary(function: Binary, z: &Tensor, w: &Tensor) -> Result<Tensor> {
    let on_parts = || Tensor::apply(function, &[&z.to_parts(), &w.to_parts()]);
    Ok(match function {
        Binary::Add | Binary::Sub => on_parts()?.as_complex(),
        Binary::Eq => on_parts()?.all(-1),
        Binary::Ne => on_parts()?.any(-1),
        Binary::Mul => product(z, w, |a, b| a * b),
        Binary::Div => quotient(&wide_parts(z), &wide_parts(w)),
        Binary::Pow => z.eq(0).select(w.eq(0), (w * z.eq(0).select(1, z).log()).exp()),
        _ => bail!(DType, "not defined for {}", z.dtype()),
    })
}

/// The product of complex tensors from the same product of real ones.
pub(super) fn product(z: &Tensor, w: &Tensor, times: fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let ([a, b], [c, d]) = (&z.parts(), &w.parts());
    Tensor::complex(&(times(a, c) - times(b, d)), &(times(a, d) + times(b, c)))
}
