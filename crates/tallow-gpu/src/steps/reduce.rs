//! Reductions over any axes, of an array or of a formula's result.

use super::fold::{Fold, Line};
use super::formula::Formula;
use super::scalar::Binary;
use super::team::Neighbours;
use crate::language::Value;
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Result};

/// What is made of the elements along some axes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// Their total under `Add`, `Mul`, `Max` or `Min`.
    Total(Binary),
    /// The `I64` position of their first NaN, or else of the first that is their total under `Max` or `Min`.
    Position(Binary),
}

#[derive(Hash)]
struct Reduce<'a> {
    formula: &'a Formula,
    operator: (Binary, DType),
    inputs: Vec<Port>,
    kept: Walk,
    reduced: Walk,
    /// With these, a term is its own position if it has its output's value here.
    wanted: Option<Port>,
    out: Port,
}

impl Fold for Reduce<'_> {
    const NAME: &'static str = "reduce";

    fn operator(&self) -> (Binary, DType) {
        self.operator
    }

    fn terms(&self, output: Value) -> Line<'_> {
        let (starts, wanted) = (self.kept.indices(output), self.wanted.map(|wanted| wanted.load(output)));
        Box::new(move |position| {
            let indices: Vec<_> =
                self.reduced.indices(position).iter().zip(&starts).map(|(&a, &b)| a + b).collect();
            let term = self.formula.evaluate(&self.inputs, &indices)[0];
            wanted.map_or(term, |wanted| (term.is(wanted) | term.is_nan()).select(position, u32::MAX))
        })
    }

    fn finish(&self, output: Value, total: Value) {
        // With no terms there is no position, which reads as the first.
        let total = self.wanted.map_or(total, |_| total.is(u32::MAX).select(0.into(), total));
        self.out.store(output, total.to(self.out.dtype.held_as()));
    }
}

impl Gpu {
    /// Reduces the formula's only result over `axes`, which ascend, and stay with size 1.
    pub fn reduce(
        &'static self,
        reduction: Reduction,
        axes: &[usize],
        formula: &Formula,
        inputs: &[Array],
    ) -> Result<Array> {
        // A position is found by a second kernel, whose compiler might round the formula another way than the first's.
        if matches!(reduction, Reduction::Position(_)) && !formula.operations.is_empty() {
            return self.reduce(reduction, axes, &Formula::identity(), &self.map(formula, inputs)?);
        }
        let (Reduction::Total(operator) | Reduction::Position(operator)) = reduction;
        let (dtype, mut shape) = (formula.dtype_of(formula.results[0], inputs), inputs[0].shape.clone());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let kept: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let closest = |axes: &[usize]| {
            let steps =
                inputs.iter().flat_map(|x| axes.iter().map(move |&axis| (x.shape[axis], x.strides[axis])));
            let steps = steps.filter(|&(size, stride)| size > 1 && stride != 0);
            steps.map(|(_, stride)| stride.unsigned_abs()).min().unwrap_or(usize::MAX)
        };
        let neighbours =
            if closest(axes) <= closest(&kept) { Neighbours::Members } else { Neighbours::Teams };
        let length = axes.iter().map(|&axis| inputs[0].shape[axis]).product();

        let fold = |operator, wanted: Option<&Array>, dtype| {
            let (mut launch, result) = (Launch::new(self), self.array(dtype, &shape)?);
            let [kept, reduced] = [&kept[..], axes].map(|axes| {
                let parts: Vec<_> = inputs.iter().map(|input| input.select(axes.iter().copied())).collect();
                launch.walk(&parts[0].shape, &parts.iter().map(|part| &part.strides[..]).collect::<Vec<_>>())
            });
            let inputs = inputs.iter().map(|input| launch.input(input)).collect();
            let (wanted, out) = (wanted.map(|wanted| launch.input(wanted)), launch.output(&result));
            let reduce = Reduce { formula, operator, inputs, kept, reduced, wanted, out };
            reduce.run(launch, result.count(), length, neighbours).map(|()| result)
        };
        let totals = fold((operator, dtype), None, dtype)?;
        match reduction {
            Reduction::Total(_) => Ok(totals),
            Reduction::Position(_) => fold((Binary::Min, DType::U32), Some(&totals), DType::I64),
        }
    }
}
