//! Devices, and the back ends that run primitives on them.

mod cpu;
mod reference;

use std::fmt;

use smallvec::SmallVec;

use crate::array::Array;
use crate::primitive::{Fused, Multi, Primitive, Unary};
use crate::{DType, Error, ErrorKind, Result};
pub(crate) use cpu::{Chain, Convolutions, Link, dense_copy, vector_binary};

/// Where a tensor is computed.
///
/// New tensors are on the CPU. An op runs on the device of its inputs, and CPU inputs follow the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The processor, with tuned kernels on all cores.
    #[default]
    Cpu,
    /// The processor, one element at a time by the plainest code. It is slow, and exists to check the others.
    Reference,
}

impl Device {
    #[inline]
    pub(crate) fn backend(self) -> &'static dyn Backend {
        match self {
            Self::Cpu => &cpu::Cpu,
            Self::Reference => &reference::Reference,
        }
    }

    /// The device of an op with inputs on both.
    #[inline]
    pub(crate) fn meet(self, other: Device) -> Device {
        if self == Self::Cpu { other } else { self }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        })
    }
}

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

pub(crate) type Epilogue = SmallVec<[Stage; 8]>;
pub(crate) type Inputs = SmallVec<[Array; 3]>;

/// One call to a back end.
pub(crate) struct Kernel<'a> {
    pub primitive: &'a Primitive,
    pub epilogue: &'a [Stage],
    pub shape: &'a [usize],
    pub dtype: DType,
}

pub(crate) trait Backend: Sync {
    /// Computes one primitive. The result may take over the buffer of an input that has no other owner.
    fn run(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array>;

    /// Computes a primitive with several outputs, or gives `None` to have its definition computed instead.
    fn run_several(&self, _primitive: &Multi, _inputs: &mut Inputs) -> Option<Result<Vec<Array>>> {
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
