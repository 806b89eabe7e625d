//! The GPU back end: it describes primitives and chains to `tallow_gpu`, and keeps track of where arrays lie.
//!
//! A tensor on a GPU usually has its array there, but need not: one repeated element stays on the host and is
//! passed as a parameter, and so does what the CPU had to compute. Any step takes either kind.

mod chain;
mod checks;
mod context;
mod lower;
mod names;
mod transfer;

use super::cpu::Cpu;
use super::{Backend, Inputs, Kernel, Outputs, Stage};
use crate::array::Array;
use crate::group::link;
use crate::primitive::{Binary, Fused, Identity, Multi, Primitive, Source};
use crate::{DType, Error, Result};
pub(crate) use chain::Chain;
use context::Context;
pub use context::{GpuReport, adopt_gpu, gpu_report};
pub(super) use context::{backend, check, devices, synchronize};
use lower::Lowering;
pub(crate) use tallow_gpu::batch;
pub(crate) use transfer::Resident;

/// Why a step wasn't launched.
enum Stop {
    Gpu(tallow_gpu::Error),
    Failed(Error),
}

impl From<tallow_gpu::Error> for Stop {
    fn from(error: tallow_gpu::Error) -> Stop {
        Stop::Gpu(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

impl Context {
    /// The outcome of an attempt on the device, or else what the device lacks for it.
    fn outcome<T>(&self, attempt: Result<T, Stop>) -> Result<Result<T>, String> {
        match attempt {
            Ok(result) => Ok(Ok(result)),
            Err(Stop::Gpu(tallow_gpu::Error::Unsupported(lack))) => Err(lack),
            Err(Stop::Gpu(error)) => Ok(Err(context::described(self.device, error))),
            Err(Stop::Failed(error)) => Ok(Err(error)),
        }
    }

    fn run_on_cpu(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
        let mut on_host = inputs.drain(..).map(transfer::for_cpu).collect::<Result<Inputs>>()?;
        Cpu.run(kernel, &mut on_host)
    }

    /// A product and then each stage of its epilogue, as steps of their own.
    fn run_in_stages(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
        let addends: Inputs = inputs.drain(kernel.own_inputs(inputs.len())..).collect();
        let (mut addends, plain) = (addends.into_iter(), Kernel { epilogue: &[], ..*kernel });
        kernel.epilogue.iter().try_fold(self.run(&plain, inputs)?, |result, stage| {
            let (primitive, addend) = match *stage {
                Stage::Add => (Binary::Add.into(), addends.next()),
                Stage::Apply(function) => (function.into(), None),
            };
            self.run(
                &Kernel { primitive: &primitive, ..plain },
                &mut [result].into_iter().chain(addend).collect(),
            )
        })
    }
}

impl Kernel<'_> {
    /// How many of its inputs are the primitive's, and not the epilogue's.
    fn own_inputs(&self, all: usize) -> usize {
        all - self.epilogue.iter().filter(|&&stage| stage == Stage::Add).count()
    }
}

impl Backend for Context {
    fn run(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
        let Kernel { primitive, shape, dtype, .. } = *kernel;
        let attempt = match primitive {
            Primitive::Collective(collective) if !collective.communicates() => return Ok(inputs.remove(0)),
            Primitive::Collective(collective) => {
                let x = inputs.remove(0).on_host().inspect_err(|error| link::fail(collective, error))?;
                return link::run(collective, x, shape);
            }
            _ if shape.contains(&0) => return Array::stale(dtype, shape),
            Primitive::Source(Source::Fill { .. } | Source::Size(_))
            | Primitive::Identity(Identity::Alias | Identity::StopGradient | Identity::Weight) => {
                return Cpu.run(kernel, inputs);
            }
            Primitive::View(view) if let Some(layout) = inputs[0].layout.under(view, shape) => {
                return Ok(Array { layout, ..inputs.remove(0) });
            }
            Primitive::Identity(Identity::Transfer(_)) => self.receive(&inputs[0]),
            _ => Lowering::new(self, inputs).and_then(|lowering| lowering.primitive(kernel)),
        };
        self.outcome(attempt).unwrap_or_else(|lack| {
            if !kernel.epilogue.is_empty() {
                return self.run_in_stages(kernel, inputs);
            }
            self.warn(lack);
            self.run_on_cpu(kernel, inputs)
        })
    }

    fn run_several(&self, primitive: &Multi, inputs: &mut Inputs) -> Option<Result<Outputs>> {
        match primitive {
            Multi::Backward(backward) if self.has_kernel(&backward.of, inputs[0].dtype) => {
                let (function, eps) = names::rowwise(backward.of).filter(|_| inputs[0].count() > 0)?;
                let lower = |lowering: Lowering| lowering.rowwise_backward(backward, function, eps);
                return self.outcome(Lowering::new(self, inputs).and_then(lower)).ok();
            }
            Multi::Fft(_) => self.warn("Fourier transforms".into()),
            Multi::Linalg(_) => self.warn("factorisations".into()),
            _ => {}
        }
        None
    }

    // Like the CPU's, the fused kernels compute in `f32`, and an epilogue doesn't round between its stages.
    fn has_kernel(&self, fused: &Fused, dtype: DType) -> bool {
        Cpu.has_kernel(fused, dtype)
    }

    fn has_epilogue(&self, stage: Stage, dtype: DType) -> bool {
        Cpu.has_epilogue(stage, dtype)
    }
}
