//! Devices, and the back ends that run primitives on them.

mod chain;
mod cpu;
mod device;
#[cfg_attr(not(feature = "gpu"), path = "gpu/absent.rs")]
pub(crate) mod gpu;
mod reference;

use smallvec::SmallVec;

use crate::array::Array;
use crate::primitive::{Fused, Multi, Primitive, Unary};
use crate::tensor::Call;
use crate::{DType, Error, ErrorKind, Result};
pub(crate) use chain::Chain;
pub(crate) use cpu::{Convolutions, Link, Siblings, dense_copy, factorise, transform, vector_binary};
pub use device::{Device, DeviceInfo, cuda_is_available, devices};

/// Reports a `TALLOW_THREADS` or `TALLOW_ISA` that makes no sense. The kernels themselves ignore such a value.
pub fn check_environment() -> Result<()> {
    tallow_kernels::check_environment().map_err(|message| Error::new(ErrorKind::InvalidInput, message))
}

/// Something done to a product's result before it leaves the cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// Adds the kernel's next input, which has the result's shape.
    Add,
    Apply(Unary),
}

/// Enough for a bias, a residual and an activation. With a limit, kernels can keep their lists on the stack.
pub(crate) const MAX_STAGES: usize = 3;

pub(crate) type Epilogue = SmallVec<[Stage; MAX_STAGES]>;
pub(crate) type Inputs = SmallVec<[Array; 3]>;
pub(crate) type Outputs = SmallVec<[Array; 4]>;

/// One call to a back end.
#[derive(Clone, Copy)]
pub(crate) struct Kernel<'a> {
    pub primitive: &'a Primitive,
    pub epilogue: &'a [Stage],
    pub shape: &'a [usize],
    pub dtype: DType,
    /// Has the blame for an error that a GPU reports only later.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub call: Call,
}

pub(crate) trait Backend: Sync {
    /// Computes one primitive. The result may take over the buffer of an input that has no other owner.
    fn run(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array>;

    /// Computes a primitive with several outputs, or gives `None` to have its definition computed instead.
    fn run_several(&self, _primitive: &Multi, _inputs: &mut Inputs) -> Option<Result<Outputs>> {
        None
    }

    /// Whether `run` takes this fused primitive. If not, it gets the decomposition.
    fn has_kernel(&self, _fused: &Fused, _dtype: DType) -> bool {
        false
    }

    /// Whether `run` can do this stage as part of a product, with the same result as doing it afterwards.
    fn has_epilogue(&self, _stage: Stage, _dtype: DType) -> bool {
        false
    }
}
