//! Compiling CUDA C at run time. This needs NVRTC, but no driver and no device.

use std::ffi::{CString, c_char};

use cudarc::nvrtc::result::{self as api, NvrtcError};
use cudarc::nvrtc::sys;

use super::cache::Cache;
use crate::{Error, Result};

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
        // Kernels are printed with the values that they don't use, which isn't worth a warning each.
        let options = [format!("--gpu-architecture={}", self.target), "--disable-warnings".into()];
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
        cache.get_or_make(&format!("NVRTC {:?} for {}\n{source}", self.version, self.target), || {
            self.compile(source)
        })
    }
}
