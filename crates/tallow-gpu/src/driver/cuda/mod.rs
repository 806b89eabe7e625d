//! NVIDIA's driver API, loaded when it is first asked for. All work goes to one stream.
//!
//! cudarc panics on a missing library or function, so each library is looked for, and its version checked,
//! before anything else of it is called.

#![allow(unsafe_code)]

mod blas;
mod cache;
mod graphs;
mod nvrtc;
mod rehearsal;

use std::ffi::c_void;

use cudarc::driver::result::{self as api, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::{Address, Command, Driver, Gemm, Work};
use crate::language::{self, Kernel, LANES};
use crate::{Error, Info, Limits, Result};
use blas::Blas;
use graphs::{Graph, Graphs, Seen};
use nvrtc::Compiler;
pub use rehearsal::Rehearsal;

/// A major version of CUDA.
const OLDEST_DRIVER: i32 = 12;

const LIMITS: Limits = Limits {
    has_f64: true,
    has_f64_math: true,
    bindings: 64,
    shared_bytes: 48 << 10,
    groups_per_axis: i32::MAX as usize,
    array_bytes: isize::MAX as usize / 2 + 1,
    memory_bytes: usize::MAX,
};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Error {
        let meaning = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        match error.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory(meaning.into()),
            code => Error::Driver(format!("{meaning} ({code:?})")),
        }
    }
}

fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<i32> {
    // SAFETY: every device here is one that the driver gave.
    Ok(unsafe { api::device::get_attribute(device, attribute) }?)
}

/// The compute capability, such as 90 for 9.0.
fn architecture(device: sys::CUdevice) -> Result<i32> {
    Ok(10 * attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// The major version of CUDA that the driver is for. It can't run what a library of a later one makes.
fn driver_version() -> Result<i32> {
    // SAFETY: loading NVIDIA's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Missing("NVIDIA's driver (libcuda) isn't installed".into()));
    }
    let mut version = 0;
    // SAFETY: it writes one integer, and needs no initialisation.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok(version / 1000)
}

pub(crate) fn list() -> Result<Vec<Info>> {
    let version = driver_version()?;
    let too_old =
        |why: String| Err(Error::Missing(format!("NVIDIA's driver is for CUDA {version}, and {why}")));
    if version < OLDEST_DRIVER {
        return too_old(format!("{OLDEST_DRIVER} is the oldest that works"));
    }
    api::init()
        .map_err(|cause| Error::Missing(format!("NVIDIA's driver didn't start: {}", Error::from(cause))))?;
    let (compiler, _) = nvrtc::version()?;
    if compiler > version {
        return too_old(format!(
            "can't run what NVRTC {compiler} compiles; update it, or use NVRTC {version}"
        ));
    }
    let info = |index| {
        let device = api::device::get(index)?;
        // SAFETY: the driver has just given the device.
        let memory = Some(unsafe { api::device::total_mem(device) }? as u64);
        let (name, is_usable) =
            (api::device::get_name(device)?, Compiler::new(architecture(device)?).is_ok());
        Ok(Info { name, driver: "CUDA".into(), memory, is_software: false, is_usable })
    };
    (0..api::device::get_count()?).map(info).collect()
}

pub(crate) fn open(index: usize, restrict: fn(&mut Limits)) -> Result<(Box<dyn Driver>, Limits)> {
    let device = api::device::get(index as i32)?;
    let compiler = Compiler::new(architecture(device)?)?;
    // SAFETY: the driver gave the device, and the context is never released.
    let context = unsafe { api::primary_ctx::retain(device) }?;
    // SAFETY: as above.
    unsafe { api::ctx::set_current(context) }?;
    let mut driver = Cuda {
        context,
        stream: api::stream::create(api::stream::StreamKind::NonBlocking)?,
        has_stream_ordered_memory: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?
            != 0,
        compiler,
        functions: Vec::new(),
        blas: None,
        graphs: Graphs::default(),
    };
    driver.blas = Blas::new(driver_version()?, |size| driver.allocate(size).ok());
    let mut limits = LIMITS;
    restrict(&mut limits);
    Ok((Box::new(driver), limits))
}

struct Cuda {
    context: sys::CUcontext,
    stream: sys::CUstream,
    has_stream_ordered_memory: bool,
    compiler: Compiler,
    functions: Vec<sys::CUfunction>,
    /// Without cuBLASLt, our own kernels multiply.
    blas: Option<Blas>,
    graphs: Graphs<Graph>,
}

// SAFETY: CUDA's handles belong to a context and not to a thread, and every call makes that context current first.
unsafe impl Send for Cuda {}

impl Cuda {
    fn enter(&self) -> Result<()> {
        // SAFETY: the context is never released.
        Ok(unsafe { api::ctx::set_current(self.context) }?)
    }

    fn issue(&mut self, commands: &[Command]) -> Result<()> {
        let mut arguments: Vec<*mut c_void> = Vec::new();
        for Command { work, addresses, words } in commands {
            match (work, &mut self.blas) {
                (&Work::Kernel(program), _) => {
                    arguments.clear();
                    arguments.extend(
                        addresses.iter().map(|address| std::ptr::from_ref(address).cast_mut().cast()),
                    );
                    arguments.push(words.as_ptr().cast_mut().cast());
                    let (function, grid) = (self.functions[program], (words[0], 1, 1));
                    // SAFETY: the kernel was printed from the launch that made this command, so it takes these
                    // pointers and then this many words, which the call only copies. Its arrays were allocated for
                    // the layouts that it indexes by, and aren't freed before the commands that wait are issued.
                    unsafe {
                        api::launch_kernel(function, grid, (LANES, 1, 1), 0, self.stream, &mut arguments)
                    }?;
                }
                (Work::Gemm(gemm), Some(blas)) => blas.multiply(gemm, addresses, self.stream)?,
                (Work::Gemm(_), None) => unreachable!("only products that the library has are queued"),
            }
        }
        Ok(())
    }
}

impl Driver for Cuda {
    fn allocate(&mut self, size: usize) -> Result<Address> {
        self.enter()?;
        // SAFETY: the stream is this context's, and all that uses the memory follows on it.
        Ok(unsafe {
            if self.has_stream_ordered_memory {
                api::malloc_async(self.stream, size)
            } else {
                api::malloc_sync(size)
            }
        }?)
    }

    fn free(&mut self, address: Address) -> Result<()> {
        if !self.has_stream_ordered_memory {
            // SAFETY: the pool frees each allocation once, and the wait ends all work on it.
            return self.wait().and_then(|()| Ok(unsafe { api::free_sync(address) }?));
        }
        // SAFETY: the pool frees each allocation once, after the work on it has gone to this stream.
        self.enter().and_then(|()| Ok(unsafe { api::free_async(address, self.stream) }?))
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.enter()?;
        // SAFETY: the allocation has room. The bytes are pageable, so the call has staged them when it returns.
        Ok(unsafe { api::memcpy_htod_async(address, bytes, self.stream) }?)
    }

    fn read(&mut self, address: Address, offset: usize, out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        self.enter()?;
        // SAFETY: the range lies in the allocation, and the wait ends the copy while `out` is still borrowed.
        unsafe { api::memcpy_dtoh_async(out, address + offset as u64, self.stream) }?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        self.enter()?;
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { api::stream::synchronize(self.stream) }?)
    }

    fn load(&mut self, kernel: &Kernel) -> Result<usize> {
        // The prefix keeps the name apart from C's own.
        let name = format!("tallow_{}", kernel.name);
        let image = self
            .compiler
            .cached(&(language::cuda::PRELUDE.to_owned() + &language::cuda::print(kernel, &name)))?;
        let name = std::ffi::CString::new(name).expect("a kernel's name is a word");
        self.enter()?;
        // SAFETY: the image is a whole cubin, or PTX with its final zero. The module is never unloaded.
        self.functions.push(unsafe {
            api::module::get_function(api::module::load_data(image.as_ptr().cast())?, name)
        }?);
        Ok(self.functions.len() - 1)
    }

    fn submit(&mut self, commands: Vec<Command>, part_of_replay: Option<usize>) -> Result<()> {
        self.enter()?;
        let Some(outline) = part_of_replay.and_then(|part| graphs::outline(part, &commands)) else {
            return self.issue(&commands);
        };
        let graph = match self.graphs.take(outline, &commands) {
            Seen::Never => None,
            Seen::Exactly(graph) => Some(graph),
            // A graph only saves time, so commands that can't be captured are simply issued.
            Seen::Roughly(old) => Graph::capture(self.stream, old, || self.issue(&commands)),
        };
        let Some(graph) = graph else { return self.issue(&commands) };
        graph.launch(self.stream)?;
        self.graphs.keep(outline, commands, graph);
        Ok(())
    }

    fn has_gemm(&mut self, gemm: &Gemm) -> bool {
        self.enter().is_ok() && self.blas.as_mut().is_some_and(|blas| blas.has(gemm))
    }
}
