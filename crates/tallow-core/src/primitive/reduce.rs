//! Reductions. The reduced axes stay in place with size 1.

use super::{Binary, Rules};
use crate::scalar::Scalar;
use crate::shape::{PerAxis, Spec};
use crate::{DType, Dim, Result};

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
}
