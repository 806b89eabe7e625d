//! Transforms of functions over trees of tensors. Each traces the function, then replays the tape by a rule.

mod checkpoint;
mod custom;
pub(crate) mod flat;
mod forward;
mod jacobian;
mod leaves;
mod mapped_axes;
mod marks;
mod reverse;
mod vmap;

pub use checkpoint::checkpoint;
pub use custom::{CustomOp, custom_jvp, custom_vjp};
pub use forward::jvp;
pub use jacobian::{hessian, hessian_blocks, jacobian, jacobian_blocks};
pub(crate) use leaves::{leaves, returned_error};
pub use mapped_axes::MappedAxes;
pub use reverse::{Pullback, grad, value_and_grad, vjp};
pub use vmap::vmap;
