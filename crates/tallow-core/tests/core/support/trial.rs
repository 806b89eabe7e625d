//! Which device this thread's checks are of. It is the CPU, unless a GPU's test has taken them over.

use std::cell::Cell;

use tallow::Device;

#[derive(Clone, Copy)]
pub struct Trial {
    pub device: Device,
    /// Of each property's seeds, one in this many is tried.
    pub thinning: u64,
    /// Whether the device computes nothing, so that its results aren't compared.
    pub is_rehearsal: bool,
}

thread_local! {
    pub static TRIAL: Cell<Trial> = const { Cell::new(Trial { device: Device::Cpu, thinning: 1, is_rehearsal: false }) };
}

/// The device that is compared with the reference.
pub fn tested() -> Device {
    TRIAL.get().device
}

/// The devices that are compared with values from elsewhere.
pub fn devices() -> [Device; 2] {
    [Device::Reference, tested()]
}
