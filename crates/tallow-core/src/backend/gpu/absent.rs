//! What stands in for the GPU back end in a build without its features. Its types have no values.

use std::convert::Infallible;

use super::{Backend, Inputs, Link};
use crate::array::{Array, Layout};
use crate::error::bail;
use crate::{DType, Device, DeviceInfo, Result};

pub(super) fn check(device: Device) -> Result<()> {
    let feature = if let Device::Cuda(_) = device { "cuda" } else { "wgpu" };
    bail!(Device, "{device}: Tallow was built without the feature `{feature}`")
}

pub(super) fn synchronize(device: Device) -> Result<()> {
    check(device)
}

pub(super) fn backend(device: Device) -> &'static dyn Backend {
    unreachable!("no tensor gets onto {device} without passing its check")
}

pub(super) fn devices() -> Vec<DeviceInfo> {
    Vec::new()
}

#[inline]
pub(crate) fn batch(_is_replay: bool) -> impl Sized {}

pub(crate) enum Resident {}

impl Resident {
    pub fn download(&self, _: &Layout, _: DType) -> Result<Array> {
        match *self {}
    }
}

#[derive(Debug)]
pub(crate) struct Chain(Infallible);

impl Chain {
    pub fn new(device: Device, _: usize, _: &[Link], _: &[usize]) -> Chain {
        unreachable!("no step is on {device}")
    }

    pub fn depends_on(&self, _: usize, _: usize) -> bool {
        match self.0 {}
    }

    pub fn names(&self) -> Vec<&'static str> {
        match self.0 {}
    }

    pub fn run(&self, _: &mut Inputs, _: &mut Inputs) -> Result<()> {
        match self.0 {}
    }
}
