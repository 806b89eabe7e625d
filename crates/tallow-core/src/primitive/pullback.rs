//! A linear function of tangents that is known only by its transpose.

use std::fmt;
use std::sync::Arc;

use super::{Batch, MultiRules, Tangents, Transposition};
use crate::error::bail;
use crate::shape::Spec;
use crate::{Result, Tensor};

type Transpose = dyn Fn(&[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// Stands for a primitive's whole derivative in reverse mode, where it is only ever transposed.
#[derive(Clone)]
pub(crate) struct Pullback(Arc<Parts>);

struct Parts {
    outputs: Vec<Spec>,
    /// Which of the primitive's inputs each of this node's inputs is the tangent of.
    positions: Vec<usize>,
    transpose: Box<Transpose>,
}

impl Pullback {
    /// The output tangents of a primitive whose backward pass is `transpose`, a function from its outputs'
    /// cotangents to its inputs'. Use it only when `at` [is reverse](Tangents::is_reverse).
    pub fn tangents(
        at: &Tangents,
        transpose: impl Fn(&[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Result<Vec<Option<Tensor>>> {
        let outputs = at.outputs.iter().map(|output| output.spec().cloned()).collect::<Result<_>>()?;
        let given = at
            .tangents
            .iter()
            .enumerate()
            .filter_map(|(position, tangent)| Some((position, tangent.as_ref()?)));
        let (positions, tangents): (_, Vec<_>) = given.unzip();
        let pullback = Pullback(Arc::new(Parts { outputs, positions, transpose: Box::new(transpose) }));
        Ok(Tensor::apply_several(pullback, &tangents)?.into_iter().map(Some).collect())
    }
}

fn only_transposed<T>() -> Result<T> {
    bail!(Transform, "this derivative exists only in reverse mode")
}

impl MultiRules for Pullback {
    fn name(&self) -> &'static str {
        "pullback"
    }

    fn infer(&self, _: &[&Spec]) -> Result<Vec<Spec>> {
        Ok(self.0.outputs.clone())
    }

    fn define(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
        only_transposed()
    }

    fn jvp(&self, _: &Tangents) -> Result<Vec<Option<Tensor>>> {
        only_transposed()
    }

    fn transpose(&self, linear: &mut Transposition, cotangents: &[Option<Tensor>]) -> Result<()> {
        let mut results = (self.0.transpose)(cotangents)?;
        for (input, &position) in self.0.positions.iter().enumerate() {
            if let Some(cotangent) = results[position].take() {
                linear.give(input, || cotangent);
            }
        }
        Ok(())
    }

    fn batch(&self, _: &Batch) -> Result<Vec<Tensor>> {
        only_transposed()
    }
}

impl fmt::Debug for Pullback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pullback")
    }
}
