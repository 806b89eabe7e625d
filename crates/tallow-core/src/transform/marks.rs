//! How a tensor stands to the transforms: constant, frozen, absent or traced.

use crate::primitive::Identity;
use crate::tensor::op;
use crate::{Error, ErrorKind, Tensor};

impl Tensor {
    /// The same values, treated as a constant by every derivative.
    #[track_caller]
    pub fn stop_gradient(&self) -> Tensor {
        op("stop_gradient", || Tensor::apply(Identity::StopGradient, &[self]))
    }

    /// The same values, marked so that [`grad`](crate::grad) gives them an absent gradient, or unmarked.
    /// What is computed from them isn't marked. [`Tree::freeze`](crate::Tree::freeze) marks a model's tensors by name.
    #[track_caller]
    pub fn frozen(&self, is_frozen: bool) -> Tensor {
        if self.is_frozen() == is_frozen {
            return self.clone();
        }
        op("frozen", || {
            Tensor::apply_with(Identity::Alias.into(), &[self], |node| node.is_frozen = is_frozen)
        })
    }

    /// Whether this tensor is [`frozen`](Tensor::frozen).
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen
    }

    /// The gradient of a tensor that has none, because it is frozen or holds integers.
    ///
    /// Optimizers and [`eval`](crate::eval) skip it. Ops on it give an absent tensor, and reading it is an error.
    pub fn absent() -> Tensor {
        // The location keeps later ops from putting their names on the error.
        let error = Error::new(ErrorKind::Absent, "its tensor is frozen or holds integers");
        error.blame("this gradient is absent", std::panic::Location::caller()).into()
    }

    /// Whether this is an [`absent`](Tensor::absent) gradient.
    pub fn is_absent(&self) -> bool {
        self.0.spec.as_ref().is_err_and(|error| error.kind() == ErrorKind::Absent)
    }

    /// Whether this tensor depends on the arguments of a running `grad`, `vjp` or `jvp`. A layer can use it
    /// to choose a path that only suits inference.
    pub fn is_differentiated(&self) -> bool {
        self.0.traces.are_differentiating()
    }

    /// Whether this tensor depends on the arguments of a transform such as `vmap`, and so has no value to read.
    pub fn is_symbolic(&self) -> bool {
        !self.0.traces.have_values()
    }

    /// Whether any of this tensor's sizes is a name in a shapeless trace instead of a number.
    pub fn is_shapeless(&self) -> bool {
        self.sizes().is_ok_and(|shape| shape.iter().any(|size| size.literal().is_none()))
    }
}
