//! Einstein summation, as a chain of batched matrix products.

mod equation;
mod path;

use crate::error::ensure;
use crate::per_axis::PerAxis;
use crate::tensor::{op, within};
use crate::{DType, Dim, Result, Tensor};
use equation::{Equation, Label, Labels, has, set_of};

const MAX_OPERANDS: usize = 128;

impl Tensor {
    /// Sums of products over named axes, in NumPy's notation: `...` and sizes of 1 broadcast, and without `->`
    /// the output has the letters that occur once, in alphabetical order. It takes up to 128 operands.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let (q, k) = (Tensor::ones([2, 5, 8], DType::F32), Tensor::ones([2, 7, 8], DType::F32));
    /// assert_eq!(Tensor::einsum("bqd,bkd->bqk", &[&q, &k]).shape()?, [2, 5, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[&Tensor]) -> Tensor {
        op("einsum", || evaluate(&parse(equation, operands)?, operands))
    }

    /// The order that [`einsum`](Tensor::einsum) multiplies in. Each step removes two places from the list of
    /// operands, and appends their product. For up to five operands it has the fewest multiplications.
    #[track_caller]
    pub fn einsum_path(equation: &str, operands: &[&Tensor]) -> Result<Vec<(usize, usize)>> {
        within("einsum_path", || Ok(path::cheapest(&parse(equation, operands)?)))
    }
}

fn parse(text: &str, operands: &[&Tensor]) -> Result<Equation> {
    let count = operands.len();
    ensure!(
        count <= MAX_OPERANDS,
        InvalidInput,
        "{count} operands are more than the limit of {MAX_OPERANDS}"
    );
    Equation::parse(text, &operands.iter().map(|operand| operand.sizes()).collect::<Result<Vec<_>>>()?)
}

fn evaluate(equation: &Equation, operands: &[&Tensor]) -> Result<Tensor> {
    let dtype = operands.iter().fold(DType::Bool, |dtype, operand| dtype.promote(operand.dtype()));
    // Booleans are counted, so that the sum is true where any product is.
    let working = if dtype.is_differentiable() { dtype } else { DType::I64 };
    let factor = |(operand, labels): (&&Tensor, &PerAxis<Label>)| Factor::new(operand.cast(working), labels);
    let mut factors = operands.iter().zip(&equation.inputs).map(factor).collect::<Result<Vec<_>>>()?;
    let output = set_of(&equation.output);
    for (first, second) in path::cheapest(equation) {
        let (b, a) = (factors.remove(second), factors.remove(first));
        let needed = factors.iter().fold(output, |needed, factor| needed | factor.set());
        factors.push(a.times(b, needed, equation));
    }
    let result = factors.remove(0).summed(output);
    let shape: Vec<_> = equation.output.iter().map(|&label| equation.size(label)).collect();
    Ok(result.arranged(&equation.output).reshape(shape).cast(dtype))
}

/// A tensor with a different label on each axis, and no axis of size 1.
struct Factor {
    tensor: Tensor,
    labels: PerAxis<Label>,
}

impl Factor {
    fn new(tensor: Tensor, labels: &[Label]) -> Result<Factor> {
        let axes =
            labels.iter().copied().zip(tensor.sizes()?.iter().copied()).filter(|&(_, size)| size != Dim::ONE);
        let (mut labels, shape): (PerAxis<Label>, Vec<Dim>) = axes.unzip();
        let mut tensor = tensor.reshape(shape);
        let repeated = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|at| Some((labels[..at].iter().position(|&label| label == labels[at])?, at)))
        };
        while let Some((first, second)) = repeated(&labels) {
            tensor = tensor.moveaxis(second, -1).moveaxis(first, -1).diagonal(0);
            labels.remove(second);
            let label = labels.remove(first);
            labels.push(label);
        }
        Ok(Factor { tensor, labels })
    }

    fn set(&self) -> Labels {
        set_of(&self.labels)
    }

    fn labels_in(&self, set: Labels) -> PerAxis<Label> {
        self.labels.iter().copied().filter(|&label| has(set, label)).collect()
    }

    /// The axes of those `labels` that it has.
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Tensor {
        self.tensor.permute(self.axes(labels))
    }

    /// Sums over the axes that aren't `needed`.
    fn summed(self, needed: Labels) -> Factor {
        let axes = self.axes(&self.labels_in(!needed));
        if axes.is_empty() {
            self
        } else {
            Factor { tensor: self.tensor.sum(axes), labels: self.labels_in(needed) }
        }
    }

    /// The product, summed over the axes that aren't `needed`.
    fn times(self, other: Factor, needed: Labels, equation: &Equation) -> Factor {
        let shared = self.set() & other.set();
        let (a, b) = (self.summed(needed | shared), other.summed(needed | shared));
        let (batch, inner) = (a.labels_in(shared & needed), a.labels_in(shared & !needed));
        let (rows, columns) = (a.labels_in(!shared), b.labels_in(!shared));
        let sizes = |labels: &[Label]| labels.iter().map(|&label| equation.size(label)).collect::<Vec<_>>();
        let matrices = |factor: &Factor, rows: &[Label], columns: &[Label]| {
            let matrix = [rows, columns].map(|labels| sizes(labels).into_iter().product());
            factor
                .arranged(&[&batch[..], rows, columns].concat())
                .reshape([&sizes(&batch)[..], &matrix].concat())
        };
        let (a, b) = (matrices(&a, &rows, &inner), matrices(&b, &inner, &columns));
        let labels = [&batch[..], &rows, &columns].concat();
        let product = if inner.is_empty() { a * b } else { a.matmul(&b) };
        Factor { tensor: product.reshape(sizes(&labels)), labels: PerAxis::from_slice(&labels) }
    }
}
