//! A started device: its memory, its compiled kernels, and the launches that wait to be submitted.
//!
//! Everything on a device happens in one order, so memory can be handed out again as soon as it is dropped.

mod batching;
mod pool;
mod registry;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::driver::{Command, Driver, Gemm, Work};
use crate::language::Kernel;
use crate::{Array, DType, Error, Result, Source};
pub use batching::batch;
use pool::{Block, Pool};
pub use registry::{Api, Info};

/// Launches are submitted once there are this many, so that the device works while more are queued.
const BATCH_COMMANDS: usize = 256;
/// The parameters of a kernel that CUDA takes beside 64 pointers.
const MAX_WORDS: usize = 896;

/// What a device can do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Whether it has `f64` arithmetic.
    pub has_f64: bool,
    /// Whether it also has functions such as `exp` for `f64`.
    pub has_f64_math: bool,
    /// The buffers that one kernel can bind.
    pub bindings: usize,
    /// The bytes of shared memory that a group can have.
    pub shared_bytes: usize,
    /// The groups along one axis of a grid.
    pub groups_per_axis: usize,
    /// The bytes of one array.
    pub array_bytes: usize,
    /// The bytes of all arrays together, where that is less than the driver allows.
    pub memory_bytes: usize,
}

impl Limits {
    fn admit(&self, kernel: &Kernel) -> Result<()> {
        let lacks = [
            (kernel.needs.f64 && !self.has_f64, "f64 arithmetic"),
            (kernel.needs.f64_math && !self.has_f64_math, "f64 functions"),
            (kernel.bindings.len() > self.bindings || kernel.words > MAX_WORDS, "so many operands"),
            (kernel.needs.shared_bytes > self.shared_bytes, "so much shared memory"),
        ];
        lacks.iter().find(|lack| lack.0).map_or(Ok(()), |lack| Err(Error::Unsupported(lack.1.into())))
    }
}

/// How much a device has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Counters {
    pub launches: usize,
    pub submissions: usize,
    /// Blocks that the pool didn't have.
    pub allocations: usize,
    pub uploaded_bytes: usize,
    pub reads: usize,
}

/// A GPU under one of the drivers. It lasts as long as the process, and any thread can use it.
pub struct Gpu {
    limits: Limits,
    process: u32,
    queue: Mutex<Queue>,
    /// Apart from the queue, so that dropping an array never waits for the device.
    dropped: Mutex<Vec<Block>>,
}

struct Queue {
    driver: Box<dyn Driver>,
    pool: Pool,
    programs: FxHashMap<Vec<u8>, Result<usize>>,
    commands: Vec<Command>,
    counters: Counters,
    /// After a submission has failed, no array can be trusted.
    failure: Option<Error>,
}

/// Bytes on a device, which go back to its pool when dropped.
pub struct Memory {
    gpu: &'static Gpu,
    block: Block,
    len: usize,
}

fn forked() -> Error {
    Error::Driver("a forked process can't use a GPU that its parent has started or listed".into())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub(crate) fn new(driver: Box<dyn Driver>, limits: Limits) -> &'static Gpu {
        let pool = Pool::new(limits.array_bytes, limits.memory_bytes);
        let queue = Queue {
            driver,
            pool,
            programs: FxHashMap::default(),
            commands: Vec::new(),
            counters: Counters::default(),
            failure: None,
        };
        Box::leak(Box::new(Gpu {
            limits,
            process: std::process::id(),
            queue: Mutex::new(queue),
            dropped: Mutex::default(),
        }))
    }

    fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        if self.process != std::process::id() {
            return Err(forked());
        }
        let mut queue = locked(&self.queue);
        locked(&self.dropped).drain(..).for_each(|block| queue.pool.put(block));
        queue.failure.clone().map_or(Ok(queue), Err)
    }

    fn allocate(&'static self, len: usize, contents: Option<&[u8]>) -> Result<Arc<Memory>> {
        if len > self.limits.array_bytes {
            let mebibytes = self.limits.array_bytes as f64 / f64::from(1 << 20);
            return Err(Error::Unsupported(format!("tensors above {mebibytes:.0} MiB")));
        }
        let mut queue = self.queue()?;
        // An upload goes ahead of the launches that wait, so it can't have memory that they still use.
        let must_be_settled = contents.is_some() && !queue.commands.is_empty();
        let block = queue.pool.take(len, must_be_settled).map_or_else(|| queue.grow(len), Ok)?;
        queue.counters.uploaded_bytes += contents.map_or(0, <[u8]>::len);
        let memory = Arc::new(Memory { gpu: self, block, len });
        contents.map_or(Ok(()), |bytes| queue.driver.write(block.address, bytes)).map(|()| memory)
    }

    /// A new row-major array with stale contents.
    pub fn array(&'static self, dtype: DType, shape: &[usize]) -> Result<Array> {
        let len = shape.iter().fold(dtype.size(), |len, &size| len.saturating_mul(size));
        Ok(Array::row_major(Source::Memory(self.allocate(len, None)?), dtype, shape))
    }

    /// A copy of `bytes` on the device.
    pub fn upload(&'static self, bytes: &[u8]) -> Result<Arc<Memory>> {
        self.allocate(bytes.len(), Some(bytes))
    }

    /// What it can do.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Its counters since it started.
    pub fn counters(&self) -> Counters {
        locked(&self.queue).counters
    }

    /// Waits until everything that was launched has run.
    pub fn synchronize(&self) -> Result<()> {
        let mut queue = self.queue()?;
        queue.submit(None)?;
        queue.driver.wait()
    }

    /// Queues the kernel that `key` stands for. The first of the `words` is the number of groups.
    pub(crate) fn launch(
        &'static self,
        key: Vec<u8>,
        generate: &dyn Fn() -> Kernel,
        memory: &[Arc<Memory>],
        words: Vec<u32>,
    ) -> Result<()> {
        let mut queue = self.queue()?;
        let program = queue.programs.get(&key).cloned().unwrap_or_else(|| {
            let kernel = generate();
            let program =
                self.limits.admit(&kernel).and_then(|()| queue.with_room(|queue| queue.driver.load(&kernel)));
            // A kernel takes memory too, of which there may be more next time.
            if !matches!(program, Err(Error::OutOfMemory(_))) {
                queue.programs.insert(key, program.clone());
            }
            program
        });
        let (work, addresses) =
            (Work::Kernel(program?), memory.iter().map(|memory| memory.block.address).collect());
        self.push(queue, Command { work, addresses, words })
    }

    /// Whether the driver has a library that computes this product.
    pub(crate) fn has_gemm(&self, gemm: &Gemm) -> bool {
        self.queue().is_ok_and(|mut queue| queue.driver.has_gemm(gemm))
    }

    /// Queues a product that the driver [has](Gpu::has_gemm), of the first two arrays into the third.
    pub(crate) fn gemm(&'static self, gemm: Gemm, arrays: [&Array; 3]) -> Result<()> {
        let address = |array: &&Array| match &array.source {
            Source::Memory(memory) => memory.block.address + (array.offset * array.dtype.size()) as u64,
            Source::Constant(_) => unreachable!("a library's operands are in memory"),
        };
        let addresses = arrays.iter().map(address).collect();
        self.push(self.queue()?, Command { work: Work::Gemm(gemm), addresses, words: Vec::new() })
    }

    fn push(&'static self, mut queue: MutexGuard<Queue>, command: Command) -> Result<()> {
        queue.commands.push(command);
        queue.counters.launches += 1;
        batching::note(self);
        if queue.commands.len() < BATCH_COMMANDS { Ok(()) } else { queue.submit(batching::next_part()) }
    }
}

impl Queue {
    fn submit(&mut self, part_of_replay: Option<usize>) -> Result<()> {
        if !self.commands.is_empty() {
            self.counters.submissions += 1;
            let outcome = self.driver.submit(std::mem::take(&mut self.commands), part_of_replay);
            // It lasts, so it mustn't pass for a lack of memory, which dropping arrays cures.
            self.failure = outcome.err().map(|error| Error::Driver(error.to_string()));
        }
        self.pool.settle();
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// A new block from the driver, which gets the idle ones back if there are too many or it has no room.
    fn grow(&mut self, len: usize) -> Result<Block> {
        if self.pool.is_wasteful() {
            self.free_idle()?;
        }
        self.counters.allocations += 1;
        self.with_room(|queue| queue.pool.grow(len, |size| queue.driver.allocate(size)))
    }

    /// Makes a second attempt, without the idle blocks, if the first runs out of memory.
    fn with_room<T>(&mut self, attempt: impl Fn(&mut Queue) -> Result<T>) -> Result<T> {
        match attempt(self) {
            Err(Error::OutOfMemory(_)) => {
                self.free_idle().and_then(|()| self.driver.wait()).and_then(|()| attempt(self))
            }
            outcome => outcome,
        }
    }

    fn free_idle(&mut self) -> Result<()> {
        self.submit(None)?;
        self.pool.drain_idle().into_iter().try_for_each(|block| self.driver.free(block.address))
    }
}

impl Memory {
    /// The device that it is on.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Its size in bytes.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Waits for everything that was launched, and copies these bytes to `out`, which has their length.
    pub fn read(&self, bytes: Range<usize>, out: &mut [u8]) -> Result<()> {
        assert!(bytes.end <= self.len && bytes.len() == out.len(), "a read stays within its memory");
        let mut queue = self.gpu.queue()?;
        queue.submit(None)?;
        queue.counters.reads += 1;
        queue.driver.read(self.block.address, bytes.start, out)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A forked child may have inherited the lock held.
        if self.gpu.process == std::process::id() {
            locked(&self.gpu.dropped).push(self.block);
        }
    }
}
