//! Running out of memory where only a real card does: in loading a kernel, and in a submission.

use super::*;
use crate::driver::Address;

/// A driver with room for so many allocations and kernels, and never for a submission.
struct Cramped(usize);

fn full() -> Error {
    Error::OutOfMemory("full".into())
}

impl Driver for Cramped {
    fn allocate(&mut self, _: usize) -> Result<Address> {
        self.0 = self.0.checked_sub(1).ok_or_else(full)?;
        Ok(0)
    }

    fn free(&mut self, _: Address) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn write(&mut self, _: Address, _: &[u8]) -> Result<()> {
        unreachable!("nothing is uploaded")
    }

    fn read(&mut self, _: Address, _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!("nothing is read")
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn load(&mut self, _: &Kernel) -> Result<usize> {
        self.allocate(0).map(|_| 0)
    }

    fn submit(&mut self, _: Vec<Command>, _: Option<usize>) -> Result<()> {
        Err(full())
    }
}

#[test]
fn a_kernel_that_had_no_room_loads_later_but_a_failed_submission_lasts() {
    let limits = Limits {
        has_f64: false,
        has_f64_math: false,
        bindings: 1,
        shared_bytes: 0,
        groups_per_axis: 1,
        array_bytes: 1 << 20,
        memory_bytes: usize::MAX,
    };
    let gpu = Gpu::new(Box::new(Cramped(2)), limits);
    let held = gpu.array(DType::U8, &[1000]).unwrap();
    assert_eq!(gpu.iota(1).err(), Some(full()));
    drop(held);
    assert_eq!(gpu.iota(1).err(), None);
    assert_eq!(
        [gpu.synchronize().err(), gpu.iota(1).err()],
        [(); 2].map(|()| Some(Error::Driver("full".into())))
    );
}
