//! Running totals along the last axis.

use std::f64::consts::LN_2;

use super::rules::not_linear;
use super::{Batch, Binary, Rules, Tangents, Transposition};
use crate::shape::Spec;
use crate::transform::flat;
use crate::{Dim, Result, Tensor};

/// Element `i` of a row of the result folds elements `0..=i` of the input's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scan {
    Sum,
    Prod,
    Max,
    Min,
    /// Takes floats only.
    LogSumExp,
}

impl Scan {
    /// The function that folds two elements into one, if it is a primitive.
    #[inline]
    pub fn operator(self) -> Option<Binary> {
        match self {
            Self::Sum => Some(Binary::Add),
            Self::Prod => Some(Binary::Mul),
            Self::Max => Some(Binary::Max),
            Self::Min => Some(Binary::Min),
            Self::LogSumExp => None,
        }
    }

    #[inline]
    pub fn on_floats(self, total: f64, next: f64) -> f64 {
        match self.operator() {
            Some(operator) => operator.on_floats(total, next),
            // Equal infinities have no difference.
            None if total == next => total + LN_2,
            None => total.max(next) + (-(total - next).abs()).exp().ln_1p(),
        }
    }
}

impl Rules for Scan {
    fn name(&self) -> &'static str {
        match self {
            Self::Sum => "cumsum",
            Self::Prod => "cumprod",
            Self::Max => "cummax",
            Self::Min => "cummin",
            Self::LogSumExp => "logcumsumexp",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let x = &at.inputs[0];
        // The closed forms of these derivatives divide by the elements, or overflow.
        let by_doubling = |combine: fn(&Tensor, &Tensor) -> Tensor| {
            let scan = |x: &[Tensor]| {
                let wide = x[0].cast(x[0].dtype().widened());
                Ok(vec![
                    scan_by_doubling(wide, |earlier, later, _| combine(earlier, later))?.cast(x[0].dtype()),
                ])
            };
            Ok(flat::jvp(scan, at.inputs, at.tangents)?.remove(0))
        };
        match self {
            Self::Sum => at.through(*self),
            Self::Prod => by_doubling(|a, b| a * b),
            Self::LogSumExp => by_doubling(|a, b| a.logaddexp(b)),
            // Of elements that tie, the latest gets it all, as in PyTorch.
            Self::Max | Self::Min => {
                let sources = (x.eq(at.output()) | x.isnan()).select(Tensor::arange(x.dim(-1)), 0).cummax(-1);
                Ok(at.term(0, |tangent| tangent.take_along_axis(&sources, -1)))
            }
        }
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        if *self != Self::Sum {
            return not_linear(self.name());
        }
        linear.give(0, || cotangent.flip(-1).cumsum(-1).flip(-1));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(*self)
    }
}

/// A scan along the last axis from elementwise ops alone. `combine` gets two runs of partial totals, and how
/// far apart they are.
pub(super) fn scan_by_doubling(
    mut x: Tensor,
    combine: impl Fn(&Tensor, &Tensor, usize) -> Tensor,
) -> Result<Tensor> {
    let (length, mut reach) = (x.dim(-1), 1);
    while Dim::from(reach).is_below(length)? {
        let combined = combine(&x.narrow(-1, 0, length - reach), &x.narrow(-1, reach, length - reach), reach);
        x = Tensor::concat(&[x.narrow(-1, 0, reach), combined], -1);
        reach *= 2;
    }
    Ok(x)
}
