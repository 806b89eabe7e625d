//! Reductions. The reduced axes stay in place with size 1.

use super::rules::not_linear;
use super::{Batch, Binary, Rules, Tangents, Transposition};
use crate::per_axis::PerAxis;
use crate::scalar::Scalar;
use crate::shape::Spec;
use crate::transform::flat;
use crate::{DType, Dim, Result, Tensor, keep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    /// The position of the first NaN, or else of the first maximum, in row-major order of the reduced axes.
    ArgMax,
    ArgMin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reduce {
    pub reduction: Reduction,
    /// In ascending order.
    pub axes: PerAxis<usize>,
}

impl Reduction {
    pub fn finds_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The function that folds two elements into one.
    pub fn operator(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Max | Self::ArgMax => Binary::Max,
            Self::Min | Self::ArgMin => Binary::Min,
        }
    }

    /// The result of folding no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match (self.operator(), dtype.is_float()) {
            (Binary::Add, _) => Scalar::Int(0),
            (Binary::Mul, _) => Scalar::Int(1),
            (Binary::Max, true) => Scalar::Float(f64::NEG_INFINITY),
            (Binary::Max, false) => Scalar::Int(*dtype.integer_range().start()),
            (_, true) => Scalar::Float(f64::INFINITY),
            (_, false) => Scalar::Int(*dtype.integer_range().end()),
        }
        .rounded_to(dtype)
    }
}

impl Rules for Reduce {
    fn name(&self) -> &'static str {
        match self.reduction {
            Reduction::Sum => "sum",
            Reduction::Prod => "prod",
            Reduction::Max => "max",
            Reduction::Min => "min",
            Reduction::ArgMax => "argmax",
            Reduction::ArgMin => "argmin",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let mut shape = inputs[0].shape.clone();
        self.axes.iter().for_each(|&axis| shape[axis] = Dim::ONE);
        Ok(Spec { shape, dtype: if self.reduction.finds_position() { DType::I64 } else { inputs[0].dtype } })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (x, axes) = (&at.inputs[0], keep(&self.axes[..]));
        match self.reduction {
            Reduction::Sum => at.through(self.clone()),
            // Dividing the product by each factor would fail at zeros.
            Reduction::Prod => {
                let by_halves =
                    |x: &[Tensor]| Ok(vec![self.axes.iter().try_fold(x[0].clone(), product_by_halves)?]);
                Ok(flat::jvp(by_halves, at.inputs, at.tangents)?.remove(0))
            }
            // Elements that tie share equally.
            Reduction::Max | Reduction::Min => {
                let is_extreme = (x.eq(at.output()) | x.isnan()).cast(x.dtype().widened());
                let shares = (&is_extreme / is_extreme.sum(axes)).cast(x.dtype());
                Ok(at.term(0, |tangent| (tangent * shares).sum(axes)))
            }
            Reduction::ArgMax | Reduction::ArgMin => Ok(None),
        }
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        if self.reduction != Reduction::Sum {
            return not_linear(self.name());
        }
        let shape = linear.inputs[0].sizes()?;
        linear.give(0, || cotangent.broadcast_to(shape));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(Reduce { axes: self.axes.iter().map(|axis| axis + 1).collect(), ..*self })
    }
}

/// The product along one axis, from elementwise multiplications alone.
pub(crate) fn product_by_halves(mut x: Tensor, &axis: &usize) -> Result<Tensor> {
    let one = Tensor::ones(x.sizes()?.with(axis, Dim::ONE), x.dtype());
    loop {
        x = match x.dim(axis).size()? {
            0 => return Ok(one),
            1 => return Ok(x),
            size if size % 2 == 1 => Tensor::concat(&[&x, &one], axis),
            size => x.narrow(axis, 0, size / 2) * x.narrow(axis, size / 2, size / 2),
        };
    }
}
