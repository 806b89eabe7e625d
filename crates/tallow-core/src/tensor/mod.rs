//! The tensor: a handle to an immutable graph node.

mod backlog;
mod build;
mod call;
mod display;
mod node;
mod read;

use triomphe::Arc;

use crate::axes::axis_of;
use crate::shape::{Shape, Spec};
use crate::{Axis, DType, Device, Dim, Error, ErrorKind, Result};
use backlog::Backlog;
pub use call::op;
pub(crate) use call::{Call, Origin, within};
pub(crate) use node::{Node, Outcome, Recipe};

/// An n-dimensional array that is computed when it is read.
///
/// A tensor never changes, is cheap to clone, and can be shared between threads. Ops don't return
/// `Result` and don't panic: a mistake gives a tensor that carries the error, with the file and line of
/// the call, through every later op. Reading it, or [`check`](Tensor::check), returns that error.
///
/// ```
/// # use tallow_core::*;
/// let x = Tensor::new([[1.0f32, 2.0], [3.0, 4.0]]);
/// assert_eq!((x.matmul(&x) + 1).sum(0).to_vec::<f32>()?, [24.0, 34.0]);
///
/// let mistake = x.matmul(&Tensor::ones([3, 5], DType::F32)).relu();
/// let error = mistake.to_vec::<f32>().unwrap_err();
/// assert_eq!(error.message(), "matmul: [2, 2] by [3, 5]: inner sizes 2 and 3 differ");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a tensor does nothing unless it is read"]
pub struct Tensor(pub(crate) Arc<Node>);

impl Tensor {
    #[inline]
    pub(crate) fn spec(&self) -> Result<&Spec> {
        self.0.spec.as_ref().map_err(Error::clone)
    }

    #[inline]
    pub(crate) fn sizes(&self) -> Result<&Shape> {
        Ok(&self.spec()?.shape)
    }

    /// The position of `axis` among this tensor's axes.
    pub(crate) fn axis(&self, axis: impl Axis) -> Result<usize> {
        axis_of(axis, self.spec()?.shape.len())
    }

    /// The error that this tensor carries, if any. It computes nothing.
    pub fn check(&self) -> Result<()> {
        self.spec().map(drop)
    }

    /// The size of each axis.
    pub fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.spec()?.shape.sizes()?.to_vec())
    }

    /// The number of axes; 0 for a tensor that carries an error.
    pub fn rank(&self) -> usize {
        self.0.spec.as_ref().map_or(0, |spec| spec.shape.len())
    }

    /// The type of the elements; `f32` for a tensor that carries an error.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.spec.as_ref().map_or(DType::F32, |spec| spec.dtype)
    }

    /// Where this tensor is computed.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.spec().map_or_else(Dim::failed, |spec| spec.shape.count())
    }

    /// The size of one axis.
    #[track_caller]
    pub fn dim(&self, axis: impl Axis) -> Dim {
        within("dim", || Ok(self.spec()?.shape[self.axis(axis)?])).unwrap_or_else(Dim::failed)
    }

    /// The sizes of a tensor with `N` axes. With any other rank, the sizes carry an error.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> [Dim; N] {
        let dims = within("dims", || {
            let shape = &self.spec()?.shape;
            let mismatch =
                |_| Error::new(ErrorKind::Shape, format!("expected {N} axes, but the shape is {shape}"));
            shape[..].try_into().map_err(mismatch)
        });
        dims.unwrap_or_else(|error| [Dim::failed(error); N])
    }

    /// The sizes of all axes, for code that works at any rank.
    pub fn all_dims(&self) -> Vec<Dim> {
        self.spec().map_or_else(|error| vec![Dim::failed(error)], |spec| spec.shape.to_vec())
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Tensor {
        self
    }
}
