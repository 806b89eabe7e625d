//! Parts of a model whose names depend on its family.

use std::ops::Deref;

use tallow_core::__macros::{Key, Leaf, Visitor};
use tallow_core::{Result, Tree};
use tallow_nn::Weights;

/// A part whose tensors are named as they are in the model's files. Its field takes `#[tree(flatten)]`.
#[derive(Clone)]
pub(crate) struct Named<T> {
    name: &'static str,
    part: T,
}

impl<T> Named<T> {
    /// Builds the part from the weights under `name`.
    pub fn load(
        weights: &Weights,
        name: &'static str,
        build: impl FnOnce(&Weights) -> Result<T>,
    ) -> Result<Self> {
        Ok(Self { name, part: build(&weights.at(name))? })
    }
}

impl<T> Deref for Named<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.part
    }
}

impl<T: Tree> Tree for Named<T> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.child(Key::Name(self.name), &self.part);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        self.part.walk_mut(visit);
    }
}
