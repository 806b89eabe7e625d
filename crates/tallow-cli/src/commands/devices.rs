//! `tallow devices`.

use clap::Args;
use indicatif::HumanBytes;
use tallow::{Device, DeviceInfo};

use crate::help::examples;
use crate::output::{Results, Stop, note};

#[derive(Args)]
#[command(after_help = examples(&["tallow devices"]))]
pub struct Devices;

impl Devices {
    pub fn run(self) -> Result<(), Stop> {
        let (mut results, found) = (Results::new(), tallow::devices());
        for DeviceInfo { device, name, driver, memory, is_software, .. } in &found {
            let memory = memory.map_or(String::new(), |bytes| format!(", {}", HumanBytes(bytes)));
            let warning = if *is_software { ", software: slower than cpu" } else { "" };
            results.line(format_args!("{device:8}{name} ({driver}{memory}{warning})"))?;
        }
        results.flush()?;
        for first in [Device::cuda(0), Device::gpu(0)] {
            if let Err(why) = first.check() {
                note(format_args!("unavailable: {}", why.message()));
            }
        }
        Ok(())
    }
}
