//! Optimizers, learning-rate schedules, and the clipping and accumulation of gradients.
//!
//! An optimizer is a [`Tree`] of all its state, step count and learning rate included. `update` consumes it
//! with the model and hands both back. Formulas and defaults are PyTorch's.
//!
//! ```
//! # use tallow_core::*;
//! # use tallow_nn::optim::*;
//! let mut x = Tensor::new([3.0f32, -2.0]);
//! let mut sgd = Sgd::new(0.1, &x).momentum(0.5);
//! for _ in 0..50 {
//!     let gradient = grad(|x| (x - 1).square().sum(..), &x);
//!     (x, sgd) = sgd.update(x, &gradient);
//! }
//! assert!((x - 1).abs().max(..).item::<f32>()? < 1e-4);
//! # Ok::<(), Error>(())
//! ```

mod accumulate;
mod adafactor;
mod adam;
mod adaptive;
mod clip;
mod define;
mod momentum;
mod multi;
mod muon;
mod schedule;
mod sharded;
mod state;

use tallow_core::{Error, ErrorKind, Tensor, Tree, eval};

pub use accumulate::Accumulated;
pub use adafactor::Adafactor;
pub use adam::{Adam, AdamW, Adamax};
pub use adaptive::{Adadelta, Adagrad, RmsProp};
pub use clip::{Clipped, clip_grad_norm, clip_grad_value};
pub use momentum::{Lion, Sgd};
pub use multi::MultiOptimizer;
pub use muon::Muon;
pub use schedule::Schedule;
pub use sharded::average_gradients;
#[cfg(feature = "io")]
pub(crate) use sharded::{Home, Lodged};

/// A way to move a model's weights against their gradients.
pub trait Optimizer: Tree + Clone {
    /// Takes one step. Weights whose gradient is [absent](Tensor::absent) stay as they are.
    ///
    /// Outside a transform the step is computed at once. A mistake is carried by the tensors that come back.
    #[must_use]
    fn update<M: Tree + Clone>(self, model: M, gradients: &M) -> (M, Self);
}

/// Computes a step's results unless they are being traced, so that no step holds on to the one before.
pub(crate) fn settled<T: Tree>(results: T) -> T {
    if !results.tensors().iter().any(|tensor| tensor.is_symbolic() || tensor.is_differentiated()) {
        // A failure stays in its tensor, for whoever reads it.
        let _ = eval(&results);
    }
    results
}

/// Lets `change` replace each tensor of `tree`, given the tensor at the same place in `other`.
fn zip_tensors<T: Tree>(tree: &mut T, other: &T, mut change: impl FnMut(&mut Tensor, &Tensor)) {
    let (count, others) = (tree.tensors().len(), other.tensors());
    if count != others.len() {
        let mismatch = invalid(format!("{count} weights are given {} gradients", others.len()));
        return tree.for_each_tensor_mut(&mut |tensor| *tensor = mismatch.clone());
    }
    let mut others = others.into_iter();
    tree.for_each_tensor_mut(&mut |tensor| others.next().into_iter().for_each(|other| change(tensor, other)));
}

/// A tensor that carries a mistake in the arguments.
fn invalid(message: impl Into<String>) -> Tensor {
    Error::new(ErrorKind::InvalidInput, message).into()
}

/// Whether an optimizer needs state for this tensor.
fn is_trainable(weight: &Tensor) -> bool {
    weight.dtype().is_float() && !weight.is_frozen()
}
