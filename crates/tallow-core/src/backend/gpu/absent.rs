//! What stands in for the GPU back end in a build without its features.

use super::Backend;
use crate::error::bail;
use crate::{Device, DeviceInfo, Result};

pub(super) fn check(device: Device) -> Result<()> {
    let feature = if let Device::Cuda(_) = device { "cuda" } else { "wgpu" };
    bail!(Unsupported, "{device}: Tallow was built without the feature `{feature}`")
}

pub(super) fn backend(device: Device) -> &'static dyn Backend {
    unreachable!("no tensor gets onto {device} without passing its check")
}

pub(super) fn devices() -> Vec<DeviceInfo> {
    Vec::new()
}
