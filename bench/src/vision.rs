//! Workloads on image models.

use tallow::models::ResNet;
use tallow::prelude::*;

use crate::{Run, device, on_device};

/// The pixels of one image to logits.
pub fn resnet50() -> Result<Run> {
    let model = ResNet::load(on_device("microsoft/resnet-50"))?;
    let forward = compile(move |pixels: Tensor| model.forward(&pixels, &mut Context::inference()))
        .dynamic_axis("", 0, "batch");
    let pixels = Key::new(0).normal([1, 3, 224, 224], DType::F32).to_device(device());
    Ok(Box::new(move || forward.call(pixels.clone()).map(drop)))
}
