//! Finding devices, and starting each of them once.

use std::sync::OnceLock;

use super::{Gpu, Limits, forked};
use crate::driver::{self, Driver};
use crate::{Error, Result};

/// A driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Vulkan, Metal or Direct3D 12.
    Wgpu,
    /// NVIDIA's.
    Cuda,
}

/// What a driver says of a device.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Info {
    pub name: String,
    pub driver: String,
    pub memory: Option<u64>,
    pub is_software: bool,
    /// If not, starting it says why.
    pub is_usable: bool,
}

struct Found {
    info: Info,
    /// The process that found it. The driver's threads aren't in any that is forked from that.
    process: u32,
    started: OnceLock<Result<&'static Gpu>>,
}

impl Api {
    fn found(self) -> Result<&'static [Found]> {
        static FOUND: [OnceLock<Result<Vec<Found>>>; 2] = [OnceLock::new(), OnceLock::new()];
        let process = std::process::id();
        let find = || {
            Ok(self
                .list()?
                .into_iter()
                .map(|info| Found { info, process, started: OnceLock::new() })
                .collect())
        };
        let all = FOUND[self as usize].get_or_init(find).as_deref().map_err(Error::clone)?;
        if all.iter().any(|found| found.process != process) { Err(forked()) } else { Ok(all) }
    }

    fn list(self) -> Result<Vec<Info>> {
        match self {
            #[cfg(feature = "wgpu")]
            Api::Wgpu => driver::wgpu::list(),
            #[cfg(feature = "cuda")]
            Api::Cuda => driver::cuda::list(),
            #[allow(unreachable_patterns)]
            _ => Err(self.not_built()),
        }
    }

    #[allow(unused_variables, reason = "a build may have neither driver")]
    fn open(self, index: usize, restrict: fn(&mut Limits)) -> Result<(Box<dyn Driver>, Limits)> {
        match self {
            #[cfg(feature = "wgpu")]
            Api::Wgpu => driver::wgpu::open(index, restrict),
            #[cfg(feature = "cuda")]
            Api::Cuda => driver::cuda::open(index, restrict),
            #[allow(unreachable_patterns)]
            _ => Err(self.not_built()),
        }
    }

    fn not_built(self) -> Error {
        let feature = if self == Api::Cuda { "cuda" } else { "wgpu" };
        Error::Missing(format!("Tallow was built without the feature `{feature}`"))
    }

    /// Its devices, which this doesn't start.
    pub fn devices(self) -> Vec<Info> {
        self.found().unwrap_or_default().iter().map(|found| found.info.clone()).collect()
    }

    /// The device at `index` among [its devices](Api::devices).
    pub fn gpu(self, index: usize) -> Result<&'static Gpu> {
        let all = self.found()?;
        let missing =
            || Error::Missing(format!("no such device; this driver has {}, numbered from 0", all.len()));
        all.get(index).ok_or_else(missing)?.started.get_or_init(|| self.restricted(index, |_| ())).clone()
    }

    /// The device at `index` started anew, and as a lesser one, so that tests can reach what those need.
    pub fn restricted(self, index: usize, restrict: fn(&mut Limits)) -> Result<&'static Gpu> {
        self.found()?;
        self.open(index, restrict).map(|(driver, limits)| Gpu::new(driver, limits))
    }
}
