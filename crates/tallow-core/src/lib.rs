//! Lazy tensors, their primitives and the back ends that run them.
//!
//! An op (`ops`) checks its arguments and composes primitives (`primitive`) into graph nodes (`tensor`).
//! Reading a tensor turns its pending nodes (`eval`) into a list of steps (`graph`), which a back end
//! (`backend`) runs over strided arrays (`array`). A transform (`transform`, `compile`) records the
//! primitives that a function applies (`trace`), and replays them by their rules or as a plan.

// `#[derive(Tree)]` names the crate that users depend on.
extern crate self as tallow;

mod array;
mod axes;
mod backend;
mod compile;
mod dim;
mod dtype;
mod element;
mod error;
mod eval;
#[cfg(feature = "export")]
mod export;
mod graph;
mod group;
mod layer;
mod ops;
mod per_axis;
mod primitive;
mod quantized;
mod scalar;
mod shape;
mod tensor;
mod trace;
mod transform;
mod tree;
mod tuples;
mod weight;

pub use api::*;

/// Everything here is re-exported by `tallow`, and so promised to users.
pub mod api {
    pub use crate::axes::{Axes, Axis, Keep, keep};
    pub use crate::backend::{Device, DeviceInfo, check_environment, cuda_is_available, devices};
    pub use crate::compile::{Compiled, Plan, compile};
    pub use crate::dim::Dim;
    pub use crate::dtype::DType;
    pub use crate::element::{Element, Nested, c64};
    pub use crate::error::{Error, ErrorKind, Result};
    pub use crate::eval::eval;
    #[cfg(feature = "export")]
    pub use crate::export::{Exported, Port};
    pub use crate::group::Group;
    pub use crate::layer::LayerPath;
    pub use crate::ops::{
        AttentionOptions, ConvOptions, ConvolveMode, Ellipsis, Extents, Index, Interpolation, Key,
        MatrixNorm, NewAxis, Number, Operand, PadMode, PoolOptions, Triangle,
    };
    pub use crate::quantized::QTensor;
    pub use crate::shape::IntoShape;
    pub use crate::tensor::Tensor;
    pub use crate::transform::{
        CustomOp, MappedAxes, Pullback, checkpoint, custom_jvp, custom_vjp, grad, hessian, hessian_blocks,
        jacobian, jacobian_blocks, jvp, value_and_grad, vjp, vmap,
    };
    pub use crate::tree::Tree;
    pub use crate::weight::Weight;
    pub use half::{bf16, f16};
    pub use tallow_derive::Tree;
    pub use tallow_kernels::pool::threads;
    pub use tallow_kernels::quant::QType;
}

/// What the other Tallow crates need and users don't. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::array::SharedBytes;
    #[cfg(feature = "gpu")]
    pub use crate::backend::gpu::{GpuReport, adopt_gpu, gpu_report};
    #[cfg(feature = "export")]
    pub use crate::export::{describe_graph, graph_from_parts};
    pub use crate::ops::{mark_as_weight, own_part, tensor_from_shared, uniform_after};
    pub use crate::tensor::op;
}

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __macros {
    pub use crate::layer::LayerGuard;
    pub use crate::tree::{Key, Leaf, Setting, Visitor};
    pub use tracing;
}

mod sealed {
    /// Keeps a conversion trait's implementations ours, so that its methods can change.
    #[derive(Clone, Copy)]
    pub struct Sealed;

    /// Keeps `bytemuck` out of what [`Element`](crate::Element) promises.
    pub trait Plain: bytemuck::NoUninit {}
}
