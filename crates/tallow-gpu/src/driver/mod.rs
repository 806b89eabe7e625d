//! The little that differs between ways of reaching a GPU.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use crate::language::Kernel;
use crate::{DType, Result};
#[cfg(feature = "cuda")]
pub use cuda::Rehearsal;

/// Names an allocation. Under CUDA it is the pointer.
pub(crate) type Address = u64;

/// Its calls take effect in the order that they are made, and only `read` and `wait` wait for the device.
pub(crate) trait Driver: Send {
    /// `size` is a multiple of 16.
    fn allocate(&mut self, size: usize) -> Result<Address>;
    fn free(&mut self, address: Address) -> Result<()>;
    /// Writes to the start of an allocation.
    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, address: Address, offset: usize, out: &mut [u8]) -> Result<()>;
    fn wait(&mut self) -> Result<()>;
    /// Compiles a kernel, and numbers it.
    fn load(&mut self, kernel: &Kernel) -> Result<usize>;
    /// `part_of_replay` numbers the submissions of one run of a plan.
    fn submit(&mut self, commands: Vec<Command>, part_of_replay: Option<usize>) -> Result<()>;

    /// Whether commands may ask for this product.
    fn has_gemm(&mut self, _gemm: &Gemm) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Command {
    pub work: Work,
    /// A kernel's bindings, or the first elements of a product's operands and result.
    pub addresses: Vec<Address>,
    /// A kernel's parameters. The first is the number of groups.
    pub words: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    Kernel(usize),
    Gemm(Gemm),
}

/// `[batch, rows, terms]` times the transpose of `[batch, columns, terms]`, into a row-major result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gemm {
    pub dtype: DType,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub terms: usize,
    pub operands: [GemmOperand; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GemmOperand {
    /// Whether the terms have stride 1. If not, the rows or the columns do.
    pub is_along_terms: bool,
    /// The other stride.
    pub pitch: usize,
    pub batch_stride: usize,
    /// The bytes that every matrix's address is a multiple of.
    pub alignment: u32,
}

impl Gemm {
    /// What is left of an allocation's alignment this many bytes into it.
    pub fn alignment(bytes: usize) -> u32 {
        1 << bytes.trailing_zeros().min(8)
    }
}
