//! What a trace records, and the rules of its entries whatever their number of outputs.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::primitive::{Batch, Identity, Operation, Primitive, Tangents, Transposition};
use crate::tensor::Recipe;
use crate::{Result, Tensor};

/// Something for each output of an entry.
pub(crate) type Outputs<T> = SmallVec<[T; 1]>;

/// One application of a primitive.
#[derive(Clone)]
pub(crate) struct Entry {
    pub recipe: Recipe,
    pub outputs: Outputs<Tensor>,
}

impl Entry {
    pub fn inputs(&self) -> &[Tensor] {
        &self.recipe.inputs
    }

    pub fn stops_gradients(&self) -> bool {
        matches!(self.recipe.operation, Operation::One(Primitive::Identity(Identity::StopGradient)))
    }

    /// Whether other ranks count on its backward pass.
    pub fn transpose_has_effect(&self) -> bool {
        matches!(&self.recipe.operation, Operation::One(Primitive::Collective(collective)) if collective.transpose_communicates())
    }

    pub fn jvp(&self, tangents: &[Option<Tensor>]) -> Result<Outputs<Option<Tensor>>> {
        let at = Tangents { inputs: self.inputs(), outputs: &self.outputs, tangents };
        self.recipe.origin.serve(|| match &self.recipe.operation {
            Operation::One(primitive) => Ok(smallvec![primitive.jvp(&at)?]),
            Operation::Several(primitive) => primitive.jvp(&at).map(Into::into),
            Operation::Output(_) => unreachable!("an entry lists its outputs itself"),
        })
    }

    pub fn transpose(&self, linear: &mut Transposition, cotangents: &[Option<Tensor>]) -> Result<()> {
        self.recipe.origin.serve(|| match (&self.recipe.operation, cotangents) {
            (Operation::One(primitive), [Some(cotangent)]) => primitive.transpose(linear, cotangent),
            (Operation::Several(primitive), _) => primitive.transpose(linear, cotangents),
            _ => Ok(()),
        })
    }

    pub fn batch(&self, batch: &Batch) -> Result<Outputs<Tensor>> {
        self.recipe.origin.serve(|| match &self.recipe.operation {
            Operation::One(primitive) => Ok(smallvec![primitive.batch(batch)?]),
            Operation::Several(primitive) => primitive.batch(batch).map(Into::into),
            Operation::Output(_) => unreachable!("an entry lists its outputs itself"),
        })
    }
}

/// A value for each of some tensors, found by identity. The caller keeps the tensors alive.
pub(crate) struct TensorMap<T>(FxHashMap<usize, T>);

impl<T> Default for TensorMap<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> TensorMap<T> {
    fn key(tensor: &Tensor) -> usize {
        tensor.0.as_ptr().addr()
    }

    pub fn contains(&self, tensor: &Tensor) -> bool {
        self.0.contains_key(&Self::key(tensor))
    }

    pub fn get(&self, tensor: &Tensor) -> Option<&T> {
        self.0.get(&Self::key(tensor))
    }

    pub fn insert(&mut self, tensor: &Tensor, value: T) {
        self.0.insert(Self::key(tensor), value);
    }

    pub fn remove(&mut self, tensor: &Tensor) -> Option<T> {
        self.0.remove(&Self::key(tensor))
    }
}

impl TensorMap<Tensor> {
    /// Adds `term` to what `tensor` has so far.
    pub fn accumulate(&mut self, tensor: &Tensor, term: Tensor) {
        let sum = match self.remove(tensor) {
            Some(sum) => sum + term,
            None => term,
        };
        self.insert(tensor, sum);
    }

    /// What stands for `tensor` in a replay: its replacement, or else itself.
    pub fn replacement(&self, tensor: &Tensor) -> Tensor {
        self.get(tensor).unwrap_or(tensor).clone()
    }

    /// Sets the replacements of an entry's outputs. If there is an error instead, they all carry it.
    pub fn replace_outputs(&mut self, entry: &Entry, replacements: Result<Outputs<Tensor>>) {
        let replacements = replacements.unwrap_or_else(|error| smallvec![error.into(); entry.outputs.len()]);
        entry
            .outputs
            .iter()
            .zip(replacements)
            .for_each(|(output, replacement)| self.insert(output, replacement));
    }
}
