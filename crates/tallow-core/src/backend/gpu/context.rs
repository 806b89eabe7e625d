//! The GPUs that have been started, by their devices.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use tallow_gpu::{Api, Counters, Gpu};

use super::checks::Ledger;
use crate::backend::Backend;
use crate::{Device, DeviceInfo, Error, ErrorKind, Result};

/// Adopted devices are numbered from here, past any that a machine has.
const FIRST_ADOPTED: usize = 1000;

static STARTED: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());

pub(super) struct Context {
    pub device: Device,
    pub gpu: &'static Gpu,
    pub ledger: Arc<Ledger>,
    /// What has been left to the CPU so far.
    lacks: Mutex<BTreeSet<String>>,
}

impl Context {
    pub fn of(device: Device) -> Result<&'static Context> {
        let find =
            |started: &[&'static Context]| started.iter().copied().find(|context| context.device == device);
        if let Some(context) = find(&STARTED.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(context);
        }
        let gpu = match device {
            Device::Gpu(index) => Api::Wgpu.gpu(index.into()),
            Device::Cuda(index) => Api::Cuda.gpu(index.into()),
            Device::Cpu | Device::Reference => unreachable!("{device} isn't a GPU"),
        };
        let gpu = gpu.map_err(|error| described(device, error))?;
        let mut started = STARTED.write().unwrap_or_else(PoisonError::into_inner);
        Ok(find(&started).unwrap_or_else(|| Context::start(device, gpu, &mut started)))
    }

    fn start(device: Device, gpu: &'static Gpu, started: &mut Vec<&'static Context>) -> &'static Context {
        let context =
            Context { device, gpu, ledger: Arc::new(Ledger::new(device, gpu)), lacks: Mutex::default() };
        started.push(Box::leak(Box::new(context)));
        started[started.len() - 1]
    }

    /// Tells the user, the first time, that steps which need `lack` run on the CPU.
    pub fn warn(&self, lack: String) {
        let mut lacks = self.lacks.lock().unwrap_or_else(PoisonError::into_inner);
        if !lacks.contains(&lack) {
            let line =
                format!("warning: {} has no support for {lack}; such steps run on the CPU\n", self.device);
            let _ = std::io::stderr().write_all(line.as_bytes());
            lacks.insert(lack);
        }
    }
}

pub(super) fn described(device: Device, error: tallow_gpu::Error) -> Error {
    let kind = match error {
        tallow_gpu::Error::OutOfMemory(_) => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    Error::new(kind, error.to_string()).context(device)
}

pub(in crate::backend) fn check(device: Device) -> Result<()> {
    Context::of(device).map(drop)
}

pub(in crate::backend) fn synchronize(device: Device) -> Result<()> {
    Context::of(device)?.gpu.synchronize().map_err(|error| described(device, error))
}

pub(in crate::backend) fn backend(device: Device) -> &'static dyn Backend {
    Context::of(device).expect("no tensor gets onto a device without passing its check")
}

pub(in crate::backend) fn devices() -> Vec<DeviceInfo> {
    let of = |api: Api, device: fn(usize) -> Device| {
        api.devices().into_iter().enumerate().filter(|(_, info)| info.is_usable).map(move |(index, info)| {
            let tallow_gpu::Info { name, driver, memory, is_software, .. } = info;
            DeviceInfo { device: device(index), name, driver, memory, is_software }
        })
    };
    of(Api::Cuda, Device::cuda).chain(of(Api::Wgpu, Device::gpu)).collect()
}

/// A new device for a GPU that a test has started itself.
pub fn adopt_gpu(gpu: &'static Gpu) -> Device {
    let mut started = STARTED.write().unwrap_or_else(PoisonError::into_inner);
    Context::start(Device::gpu(FIRST_ADOPTED + started.len()), gpu, &mut started).device
}

/// What a GPU has done since it started.
#[derive(Debug)]
pub struct GpuReport {
    /// Its launches, transfers and waits.
    pub counters: Counters,
    /// What it has warned of, in alphabetical order.
    pub left_to_cpu: Vec<String>,
}

/// The report of a device that is a GPU.
pub fn gpu_report(device: Device) -> Result<GpuReport> {
    let context = Context::of(device)?;
    let left_to_cpu = context.lacks.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect();
    Ok(GpuReport { counters: context.gpu.counters(), left_to_cpu })
}
