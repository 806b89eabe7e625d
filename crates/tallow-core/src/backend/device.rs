//! Naming the places where tensors are computed, and finding those that this machine has.

use std::fmt;
use std::str::FromStr;

use super::{Backend, cpu, gpu, reference};
use crate::error::bail;
use crate::{Error, ErrorKind, Result, Tensor};

/// Where a tensor is computed.
///
/// New tensors are on the CPU. An op runs on the device of its inputs. Inputs on the CPU follow the others, and
/// inputs on two other devices are an error.
///
/// ```
/// # use tallow_core::*;
/// assert_eq!("cuda:1".parse::<Device>()?, Device::cuda(1));
/// let device = if cuda_is_available() { Device::cuda(0) } else { Device::Cpu };
/// assert_eq!(Tensor::arange(4).to_device(device).sum(..).item::<i64>()?, 6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The processor, with tuned kernels on all cores.
    #[default]
    Cpu,
    /// The processor, one element at a time by the plainest code. It is slow, and exists to check the others.
    Reference,
    /// See [`Device::gpu`].
    Gpu(u16),
    /// See [`Device::cuda`].
    Cuda(u16),
}

/// One of the [`devices`] of this machine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What to pass to [`to_device`](Tensor::to_device).
    pub device: Device,
    /// The maker's name for it.
    pub name: String,
    /// What drives it, such as `Vulkan` or `CUDA`.
    pub driver: String,
    /// The bytes of memory that it has, where its driver tells.
    pub memory: Option<u64>,
    /// Whether it is a program that plays a GPU on the processor, and so is slower than [`Device::Cpu`].
    pub is_software: bool,
}

impl Device {
    /// A GPU of any maker, through Vulkan, Metal or Direct3D 12. It needs the feature `wgpu`.
    ///
    /// Discrete cards are numbered first, then integrated ones, then software.
    pub const fn gpu(index: usize) -> Device {
        Device::Gpu(ordinal(index))
    }

    /// An NVIDIA GPU, through CUDA. It needs the feature `cuda`.
    pub const fn cuda(index: usize) -> Device {
        Device::Cuda(ordinal(index))
    }

    /// Starts the device, or says why it can't be used: the build lacks its feature, or the machine its driver.
    pub fn check(self) -> Result<()> {
        if self.is_gpu() { gpu::check(self) } else { Ok(()) }
    }

    /// Waits until a GPU has done all that it was given. Reads wait by themselves, so only timings need this.
    pub fn synchronize(self) -> Result<()> {
        if self.is_gpu() { gpu::synchronize(self) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu(_) | Self::Cuda(_))
    }

    #[inline]
    pub(crate) fn backend(self) -> &'static dyn Backend {
        match self {
            Self::Cpu => &cpu::Cpu,
            Self::Reference => &reference::Reference,
            Self::Gpu(_) | Self::Cuda(_) => gpu::backend(self),
        }
    }

    /// The device of an op with inputs on both.
    #[inline]
    pub(crate) fn meet(self, other: Device) -> Device {
        if self == Self::Cpu { other } else { self }
    }

    /// Refuses the inputs of an op if they have no device in common.
    #[inline]
    pub(crate) fn check_inputs(inputs: &[&Tensor]) -> Result<()> {
        let mut devices = inputs.iter().map(|input| input.device()).filter(|&device| device != Self::Cpu);
        match devices.next().and_then(|first| Some((first, devices.find(|&other| other != first)?))) {
            Some((a, b)) => {
                bail!(InvalidInput, "the inputs are on {a} and on {b}; move one with `to_device`")
            }
            None => Ok(()),
        }
    }
}

/// No machine has the last device, so a larger index is refused as that one is.
const fn ordinal(index: usize) -> u16 {
    if index < u16::MAX as usize { index as u16 } else { u16::MAX }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Reference => f.pad("reference"),
            Self::Gpu(index) => f.pad(&format!("gpu:{index}")),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

/// Reads `cpu`, `gpu` or `cuda`. The last two may have an index, as in `cuda:1`, and are the first without one.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let lowercase = name.to_ascii_lowercase();
        let (kind, index) = lowercase.split_once(':').unwrap_or((&lowercase, "0"));
        match (kind, index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("reference", Ok(0)) => Ok(Self::Reference),
            ("gpu", Ok(index)) => Ok(Self::Gpu(index)),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            _ => {
                let cause = format!("{name:?} isn't a device; choose cpu, gpu, cuda, or one such as cuda:1");
                Err(Error::new(ErrorKind::InvalidInput, cause))
            }
        }
    }
}

/// The devices that this build can use on this machine: the CPU, then CUDA's, then wgpu's.
///
/// An NVIDIA card may be there twice, once for each driver.
pub fn devices() -> Vec<DeviceInfo> {
    let name = std::env::consts::ARCH.into();
    let cpu =
        DeviceInfo { device: Device::Cpu, name, driver: "native".into(), memory: None, is_software: false };
    std::iter::once(cpu).chain(gpu::devices()).collect()
}

/// Whether [`Device::cuda(0)`](Device::cuda) can be used. [`Device::check`] says why not.
pub fn cuda_is_available() -> bool {
    Device::cuda(0).check().is_ok()
}
