//! Primitives that read or write elements by index.

use super::rules::not_linear;
use super::scan::scan_by_doubling;
use super::{Batch, Binary, Rules, Tangents, Transposition};
use crate::error::ensure;
use crate::shape::Spec;
use crate::transform::flat;
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// `out[.., i, ..] = x[.., indices[.., i, ..], ..]`, where `x` and `indices` differ in size only on `axis`.
///
/// Looking up whole rows is this with broadcast indices, which back ends see in the strides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gather {
    pub axis: usize,
}

impl Gather {
    /// The position that `index` means on an axis of `size`. Negative indices count from the end.
    #[inline]
    pub fn position(self, index: i128, size: usize) -> Result<usize> {
        let position = if index < 0 { index + size as i128 } else { index };
        if !(0..size as i128).contains(&position) {
            return Err(self.out_of_range(index, size));
        }
        Ok(position as usize)
    }

    #[cold]
    pub fn out_of_range(self, index: i128, size: usize) -> Error {
        Error::new(
            ErrorKind::Index,
            format!("index {index} is out of range for axis {} of size {size}", self.axis),
        )
    }
}

impl Rules for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let (x, indices) = (inputs[0], inputs[1]);
        ensure!(indices.dtype.is_integer(), DType, "indices must be integers, not {}", indices.dtype);
        Ok(Spec { shape: indices.shape.clone(), dtype: x.dtype })
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        at.through(*self)
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let sum = linear.take_or_zeros(0).scatter_add(&linear.inputs[1], cotangent, self.axis);
        linear.give(0, || sum);
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        let (x, indices) = (&batch.inputs[0], &batch.inputs[1]);
        if batch.is_batched[0] {
            return batch.through(Gather { axis: self.axis + 1 });
        }
        // One longer lookup, since a broadcast table would get a whole gradient for each example.
        let (axis, count) = (self.axis, indices.dim(self.axis + 1));
        let picked = Tensor::apply(*self, &[x, &indices.moveaxis(0, axis).flatten(axis..=axis + 1)])?;
        Ok(picked.unflatten(axis, [batch.size, count]).moveaxis(axis, 0))
    }
}

/// The first input, with `out[.., indices[.., i, ..], ..] = values[.., i, ..]`. The indices and values, its
/// other inputs, have one shape. Of values with the same index the last stays, unless they combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scatter {
    pub axis: usize,
    /// What folds each value into the element there: `Add`, `Mul`, `Max` or `Min`.
    pub combine: Option<Binary>,
}

impl Scatter {
    /// What reads the elements that this writes.
    pub fn gather(self) -> Gather {
        Gather { axis: self.axis }
    }

    /// A scatter that multiplies, from ops with derivatives even at zeros: equal indices are sorted together,
    /// and the last of each run's running products stays.
    fn product_by_sorting(self, x: &Tensor, indices: &Tensor, values: &Tensor) -> Result<Tensor> {
        let [x, indices, values] = [x, indices, values].map(|input| input.transpose(self.axis, -1));
        let targets = indices.cast(DType::I64) % x.dim(-1);
        let order = targets.argsort(-1);
        let targets = targets.take_along_axis(&order, -1);
        let products = scan_by_doubling(values.take_along_axis(&order, -1), |earlier, later, reach| {
            let from = |start: usize| targets.narrow(-1, start, later.dim(-1));
            from(0).eq(from(reach)).select(earlier, 1) * later
        })?;
        Ok((&x * x.ones_like().put_along_axis(&targets, products, -1)).transpose(self.axis, -1))
    }
}

impl Rules for Scatter {
    fn name(&self) -> &'static str {
        match self.combine {
            None => "scatter",
            Some(Binary::Add) => "scatter_add",
            Some(Binary::Mul) => "scatter_mul",
            Some(Binary::Max) => "scatter_max",
            Some(_) => "scatter_min",
        }
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        self.gather().infer(inputs)?;
        Ok(inputs[0].clone())
    }

    fn jvp(&self, at: &Tangents) -> Result<Option<Tensor>> {
        let (x, indices, values, axis) = (&at.inputs[0], &at.inputs[1], &at.inputs[2], self.axis);
        match self.combine {
            None | Some(Binary::Add) => at.through(*self),
            Some(Binary::Mul) => {
                let product = |all: &[Tensor]| Ok(vec![self.product_by_sorting(&all[0], indices, &all[2])?]);
                Ok(flat::jvp(product, at.inputs, at.tangents)?.remove(0))
            }
            // Elements that tie share equally.
            Some(_) => {
                let kept = x.eq(at.output()) | x.isnan();
                let won = values.eq(at.output().take_along_axis(indices, axis)) | values.isnan();
                let ties = kept.cast(DType::I64).scatter_add(indices, &won, axis);
                let own = kept.select(at.or_zeros(0), 0);
                Ok(Some(own.scatter_add(indices, won.select(at.or_zeros(2), 0), axis) / ties))
            }
        }
    }

    fn transpose(&self, linear: &mut Transposition, cotangent: &Tensor) -> Result<()> {
        let (indices, axis) = (&linear.inputs[1], self.axis);
        let written = Tensor::apply(self.gather(), &[cotangent, indices])?;
        if let Some(combine) = self.combine {
            if combine != Binary::Add {
                return not_linear(self.name());
            }
            linear.give(2, || written);
            linear.give(0, || cotangent.clone());
            return Ok(());
        }
        // Scattering the values' own positions shows which of them were not overwritten.
        let positions = Tensor::arange(indices.dim(axis)).along(axis, indices.rank())?;
        let survivors =
            Tensor::zeros(cotangent.sizes()?, DType::I64).put_along_axis(indices, &positions, axis);
        linear.give(2, || survivors.take_along_axis(indices, axis).eq(&positions).select(written, 0));
        linear.give(0, || cotangent.put_along_axis(indices, 0, axis));
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Tensor> {
        batch.through(Scatter { axis: self.axis + 1, ..*self })
    }
}
