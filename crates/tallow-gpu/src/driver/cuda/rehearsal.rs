//! Finding out which kernels a program would need under CUDA, and compiling them, on a machine with no GPU.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::LIMITS;
use super::nvrtc::Compiler;
use crate::driver::{Address, Command, Driver, Gemm};
use crate::language::{Kernel, cuda};
use crate::{Gpu, Result};

/// Starting the compiler costs more than a kernel does, and a very large unit is slow too.
const KERNELS_PER_UNIT: usize = 64;
const NAME: &str = "tallow_kernel";

/// A device that is asked for what a CUDA device would be, and runs nothing. It reads as zeros.
pub struct Rehearsal {
    /// The device.
    pub gpu: &'static Gpu,
    sources: Arc<Mutex<BTreeSet<String>>>,
}

impl Rehearsal {
    /// An error if NVRTC isn't there.
    pub fn new() -> Result<Rehearsal> {
        super::nvrtc::version()?;
        let sources = Arc::default();
        Ok(Rehearsal { gpu: Gpu::new(Box::new(Recorder(Arc::clone(&sources))), LIMITS), sources })
    }

    /// Compiles every kernel so far for a compute capability such as 90, and says how many there are.
    pub fn compile(&self, architecture: i32) -> Result<usize> {
        let (compiler, sources) =
            (Compiler::new(architecture)?, self.sources.lock().unwrap_or_else(PoisonError::into_inner));
        let numbered: Vec<_> = sources
            .iter()
            .zip(0..)
            .map(|(source, index)| source.replace(NAME, &format!("{NAME}{index}")))
            .collect();
        for unit in numbered.chunks(KERNELS_PER_UNIT) {
            compiler.compile(&(cuda::PRELUDE.to_owned() + &unit.concat()))?;
        }
        Ok(numbered.len())
    }
}

struct Recorder(Arc<Mutex<BTreeSet<String>>>);

impl Driver for Recorder {
    fn allocate(&mut self, _: usize) -> Result<Address> {
        Ok(0)
    }

    fn free(&mut self, _: Address) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, _: Address, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: Address, _: usize, out: &mut [u8]) -> Result<()> {
        out.fill(0);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn load(&mut self, kernel: &Kernel) -> Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(cuda::print(kernel, NAME));
        Ok(0)
    }

    fn submit(&mut self, _: Vec<Command>, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    /// cuBLASLt may be missing or may decline, so the kernels of both cases are wanted.
    fn has_gemm(&mut self, gemm: &Gemm) -> bool {
        gemm.terms.is_multiple_of(2)
    }
}
