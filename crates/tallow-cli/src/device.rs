//! The argument that chooses where a command computes.

use clap::Args;
use tallow::io::ModelSource;
use tallow::{Device, Result};

use crate::progress::model_source;

#[derive(Args, Clone, Copy)]
pub struct DeviceOption {
    /// Where to compute: cpu, gpu, cuda, or one such as cuda:1 that `tallow devices` lists
    #[arg(long, default_value = "cpu")]
    device: Device,
}

impl DeviceOption {
    pub fn checked(self) -> Result<Device> {
        self.device.check().map(|()| self.device)
    }

    /// The model that the user named, to be loaded onto the device.
    pub fn source(self, name: &str) -> ModelSource {
        model_source(name).with_device(self.device)
    }
}
