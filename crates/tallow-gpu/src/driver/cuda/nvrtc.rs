//! Compiling CUDA C at run time. This needs NVRTC, but no driver and no device.

use std::ffi::{CString, c_char};

use cudarc::nvrtc::result::{self as api, NvrtcError};
use cudarc::nvrtc::sys;

use super::cache::Cache;
use crate::{Error, Result};

/// Kernels are printed with the values that they don't use, which isn't worth a warning each. And they say where a
/// product and a sum may be fused: if all were, `a * a - b * b` could be negative for equal `a` and `b`.
const OPTIONS: [&str; 2] = ["--disable-warnings", "--fmad=false"];

impl From<NvrtcError> for Error {
    fn from(error: NvrtcError) -> Error {
        Error::Driver(format!("NVRTC failed: {:?}", error.0))
    }
}

/// NVRTC's major and minor version, if it is there and new enough.
pub(super) fn version() -> Result<(i32, i32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: loading NVIDIA's library runs only its own initialisers.
    if unsafe { sys::is_culib_present() } {
        // SAFETY: it writes two integers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    }
    let cause = "NVRTC 12 or 13 (libnvrtc, from CUDA's toolkit or PyPI's nvidia-cuda-nvrtc) isn't on the library path";
    if major < 12 { Err(Error::Missing(cause.into())) } else { Ok((major, minor)) }
}

fn architectures() -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }.result()?;
    let mut all = vec![0; count as usize];
    // SAFETY: it writes as many integers as it has just counted.
    unsafe { sys::nvrtcGetSupportedArchs(all.as_mut_ptr()) }.result()?;
    Ok(all)
}

pub(super) struct Compiler {
    /// `sm_90` gives machine code. For a card newer than NVRTC, `compute_90` gives PTX, which the driver finishes.
    target: String,
    version: (i32, i32),
    cache: Option<Cache>,
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Program {
    /// One of the results that the library gives by a call for its size and another for its bytes.
    fn result(
        &self,
        size: unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult,
        bytes: unsafe fn(sys::nvrtcProgram, *mut c_char) -> sys::nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and the call writes one integer.
        unsafe { size(self.0, &mut length) }.result()?;
        let mut result = vec![0u8; length];
        // SAFETY: it writes as many bytes as it has just counted.
        unsafe { bytes(self.0, result.as_mut_ptr().cast()) }.result()?;
        Ok(result)
    }
}

impl Compiler {
    /// For a compute capability such as 90.
    pub fn new(architecture: i32) -> Result<Compiler> {
        let version = version()?;
        let target = match architectures()?.into_iter().filter(|&known| known <= architecture).max() {
            Some(known) if known == architecture => format!("sm_{known}"),
            Some(older) => format!("compute_{older}"),
            None => {
                return Err(Error::Missing(format!(
                    "NVRTC {} is too new for a card of sm_{architecture}",
                    version.0
                )));
            }
        };
        Ok(Compiler { target, version, cache: Cache::from_env() })
    }

    /// An image for the driver to load.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let source = CString::new(source).expect("a printed kernel has no zero byte");
        let program = Program(api::create_program(&source, Some(c"tallow.cu"))?);
        let target = format!("--gpu-architecture={}", self.target);
        let options = [&OPTIONS[..], &[target.as_str()]].concat();
        // SAFETY: the program is alive, and so is its source.
        if let Err(error) = unsafe { api::compile_program(program.0, &options) } {
            let log = program.result(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            return Err(Error::Driver(format!(
                "{}: {}",
                Error::from(error),
                log.trim_end_matches(['\0', '\n'])
            )));
        }
        match self.target.starts_with("sm_") {
            true => program.result(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
            false => program.result(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
        }
    }

    /// Like `compile`, through the cache on disk.
    pub fn cached(&self, source: &str) -> Result<Vec<u8>> {
        let Some(cache) = &self.cache else { return self.compile(source) };
        let key = format!("NVRTC {:?} for {} with {OPTIONS:?}\n{source}", self.version, self.target);
        cache.get_or_make(&key, || self.compile(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::language::{Binding, Cell, Place, Value, cuda, trace};
    use crate::skipping::or_skip;

    #[test]
    fn a_product_and_a_sum_are_fused_only_where_a_kernel_says_so() {
        let Some(version) = or_skip("nvrtc", version()) else { return };
        let compiler = Compiler { target: "compute_80".into(), version, cache: None };
        let is_fused = |function: fn(Value) -> Value| {
            let place = Place::Buffer(0, Cell::Word);
            let body =
                || place.store(Value::LANE, function(place.load(Value::LANE).reinterpret()).reinterpret());
            let kernel = trace("test", &[Binding { cell: Cell::Word, is_written: true }], 1, &body);
            let ptx = compiler.compile(&(cuda::PRELUDE.to_owned() + &cuda::print(&kernel, "test"))).unwrap();
            // The assembler fuses any product that doesn't name its rounding.
            !String::from_utf8_lossy(&ptx).contains("mul.rn.f32")
        };
        assert_eq!([is_fused(|x| x * x + x), is_fused(|x| x.mul_add(x, x))], [false, true]);
    }
}
