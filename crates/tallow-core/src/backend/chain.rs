//! Several elementwise primitives, and perhaps a reduction, as one step on any device that fuses them.

use super::{Inputs, Link, cpu, gpu};
use crate::primitive::Primitive;
use crate::{DType, Device, Result};

#[derive(Debug)]
pub(crate) enum Chain {
    Cpu(cpu::Chain),
    Gpu(gpu::Chain),
}

impl Chain {
    pub const MAX_OUTPUTS: usize = cpu::Chain::MAX_OUTPUTS;

    /// Whether a value of this dtype can pass from link to link as it would from step to step.
    pub fn holds_exactly(device: Device, dtype: DType) -> bool {
        device.is_gpu() || cpu::Chain::holds_exactly(dtype)
    }

    /// Whether a primitive with this first input and this result can be a link.
    #[inline]
    pub fn can_include(device: Device, primitive: &Primitive, dtypes: (DType, DType)) -> bool {
        use Primitive::{Binary, Cast, Reduce, Select, Unary};

        match device {
            Device::Cpu => cpu::Chain::can_include(primitive, dtypes),
            Device::Reference => false,
            Device::Gpu(_) | Device::Cuda(_) => {
                matches!(primitive, Unary(_) | Binary(_) | Select(_) | Cast(_) | Reduce(_))
            }
        }
    }

    pub fn has_room(links: usize, inputs: usize) -> bool {
        cpu::Chain::has_room(links, inputs)
    }

    /// Links come after those that they read, and a reduction comes last. A GPU's chain has no `numbers`.
    pub fn new(device: Device, inputs: usize, numbers: Vec<f32>, links: &[Link], results: &[usize]) -> Chain {
        match device {
            Device::Cpu => Chain::Cpu(cpu::Chain::new(inputs, numbers, links, results)),
            _ => Chain::Gpu(gpu::Chain::new(device, inputs, links, results)),
        }
    }

    pub fn depends_on(&self, output: usize, input: usize) -> bool {
        match self {
            Chain::Cpu(chain) => chain.depends_on(output, input),
            Chain::Gpu(chain) => chain.depends_on(output, input),
        }
    }

    pub fn numbers(&self) -> &[f32] {
        match self {
            Chain::Cpu(chain) => chain.numbers(),
            Chain::Gpu(_) => &[],
        }
    }

    pub fn names(&self) -> Vec<&'static str> {
        match self {
            Chain::Cpu(chain) => chain.names().to_vec(),
            Chain::Gpu(chain) => chain.names(),
        }
    }

    /// The first input has the chain's shape, and the others broadcast to it.
    #[inline]
    pub fn run(&self, inputs: &mut Inputs, outputs: &mut Inputs) -> Result<()> {
        match self {
            Chain::Cpu(chain) => chain.run(inputs, outputs),
            Chain::Gpu(chain) => chain.run(inputs, outputs),
        }
    }
}
