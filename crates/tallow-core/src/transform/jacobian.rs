//! Whole matrices of derivatives, from reverse mode mapped over a basis.

use super::leaves::{refilled_or_failed, returned_error};
use super::{grad, vjp, vmap};
use crate::error::bail;
use crate::tensor::within;
use crate::{Tensor, Tree};

/// The derivative of each element of the tensor that `function` returns by each element of `input`.
///
/// Each tensor of the result has the output's axes and then its own. [`jacobian_blocks`] takes functions
/// that return several tensors.
///
/// ```
/// # use tallow_core::*;
/// let matrix = jacobian(|x| x * x.sum(..), &Tensor::new([1.0f32, 2.0]));
/// assert_eq!(matrix.to_vec::<f32>()?, [4.0, 1.0, 2.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn jacobian<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> X {
    let blocks = jacobian_blocks(function, input);
    let only = within("jacobian", || match <[X; 1]>::try_from(blocks) {
        Ok([only]) => Ok(only),
        Err(all) => {
            bail!(Transform, "the function returns {} tensors; `jacobian_blocks` takes any number", all.len())
        }
    });
    only.unwrap_or_else(|error| refilled_or_failed(input.clone(), Err(error)))
}

/// The [`jacobian`] of each tensor that `function` returns, in order.
#[track_caller]
pub fn jacobian_blocks<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> Vec<X> {
    let (output, pullback) = vjp(function, input);
    if let Err(error) = returned_error(&output) {
        return vec![pullback.pull_back(Err(error))];
    }
    let block = |(position, output): (usize, &Tensor)| {
        if let Err(error) = output.check() {
            return pullback.pull_back(Err(error));
        }
        let places = Tensor::arange(output.count());
        let basis = places.unsqueeze(1).eq(&places).cast(output.dtype()).unflatten(1, output.all_dims());
        let row = |one: &Tensor| {
            let seeds = (0..=position).map(|index| (index == position).then(|| one.clone()));
            pullback.pull_back(one.check().map(|()| seeds.collect()))
        };
        vmap(row, &basis, 0, 0).map_tensors(|rows| rows.unflatten(0, output.all_dims()))
    };
    output.tensors().into_iter().enumerate().map(block).collect()
}

/// The second derivatives of a loss, with the axes of `input` twice. [`hessian_blocks`] takes any tree.
///
/// ```
/// # use tallow_core::*;
/// let matrix = hessian(|x| x.prod(..), &Tensor::new([3.0f32, 4.0]));
/// assert_eq!(matrix.to_vec::<f32>()?, [0.0, 1.0, 1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn hessian<Y: Tree>(function: impl FnOnce(&Tensor) -> Y, input: &Tensor) -> Tensor {
    jacobian(|input| grad(function, input), input)
}

/// The [`jacobian`] of each tensor of a loss's gradient, in order.
#[track_caller]
pub fn hessian_blocks<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> Vec<X> {
    jacobian_blocks(|input| grad(function, input), input)
}
