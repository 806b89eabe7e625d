//! The interface that lets layers of different types be chained.

use std::any::type_name;
use std::fmt;

use tallow_core::{Tensor, Tree};

use crate::Context;

/// A layer or a model that maps one tensor to another.
///
/// Any `Tree + Clone` type can be one. Layers that don't use the context also have a plain `forward` with
/// one argument, which method syntax picks first.
///
/// ```
/// # extern crate tallow_core as tallow;
/// # use tallow::*;
/// # use tallow_nn::*;
/// #[derive(Tree, Clone)]
/// struct Residual(Box<dyn Module>);
///
/// impl Module for Residual {
///     fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
///         x + self.0.forward(x, context)
///     }
/// }
/// # fn main() {}
/// ```
pub trait Module: Tree + Send + Sync + boxing::Boxable {
    /// The output for `x`. Training moves the context's random key and running statistics on.
    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor;
}

mod boxing {
    use super::Module;

    pub trait Boxable {
        fn boxed_copy(&self) -> Box<dyn Module>;
    }

    impl<T: Module + Clone + 'static> Boxable for T {
        fn boxed_copy(&self) -> Box<dyn Module> {
            Box::new(self.clone())
        }
    }
}

impl Clone for Box<dyn Module> {
    fn clone(&self) -> Self {
        (**self).boxed_copy()
    }
}

impl Module for Box<dyn Module> {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        (**self).forward(x, context)
    }
}

/// Makes modules of layers that have a plain `forward`.
macro_rules! stateless_modules {
    ($($layer:ident),+) => {$(
        impl $crate::Module for $layer {
            fn forward(&self, x: &tallow_core::Tensor, _: &mut $crate::Context) -> tallow_core::Tensor {
                self.forward(x)
            }
        }
    )+};
}
pub(crate) use stateless_modules;

/// Opens the span of a layer that has no weights, and so no path: its kernels count towards the layer around it.
macro_rules! pathless_span {
    ($kind:literal) => {
        tallow_core::__macros::tracing::trace_span!(target: "tallow::layer", $kind).entered()
    };
}
pub(crate) use pathless_span;

/// Modules that run one after another. As in PyTorch, each one's tensors are named after its place.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let weights = Weights::random(0);
/// let model = Sequential::new()
///     .then(Linear::new(4, 16, &weights.at(0))?)
///     .then(Activation::Relu)
///     .then(Linear::new(16, 2, &weights.at(2))?);
/// assert_eq!(model.named_tensors()[2].0, "2.weight");
/// let logits = model.forward(&Tensor::ones([8, 4], DType::F32), &mut Context::inference());
/// assert_eq!(logits.shape()?, [8, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone, Default)]
pub struct Sequential {
    #[tree(flatten)]
    modules: Vec<Box<dyn Module>>,
    /// Tells apart chains whose modules hold the same tensors and settings, and do different things.
    #[tree(static)]
    types: Vec<&'static str>,
}

impl Sequential {
    /// A chain with no modules, which returns its input.
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Adds a module at the end.
    #[must_use]
    pub fn then<M: Module + 'static>(mut self, module: M) -> Sequential {
        self.modules.push(Box::new(module));
        self.types.push(type_name::<M>());
        self
    }
}

impl Module for Sequential {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Tensor {
        let _span = pathless_span!("sequential");
        let mut x = x.clone();
        for module in &self.modules {
            x = module.forward(&x, context);
        }
        x
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sequential").field(&self.types).finish()
    }
}
