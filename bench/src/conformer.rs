//! Workloads on a FastConformer with seeded weights.

use tallow::models::{Conformer, ConformerConfig};
use tallow::nn::ConvSubsampling;
use tallow::prelude::*;

use crate::{Run, device};

fn config() -> ConformerConfig {
    let mut config = ConformerConfig::fast_conformer();
    (config.width, config.inner_width, config.layers, config.heads) = (512, 2048, 17, 8);
    config
}

/// The front end alone, on 30 seconds of features.
pub fn subsampling() -> Result<Run> {
    compiled(ConvSubsampling::new(&config().subsampling(), &Weights::random(0).with_device(device()))?, 3000)
}

/// The whole encoder, on 10 seconds.
pub fn encoder() -> Result<Run> {
    compiled(Conformer::new(&config(), &Weights::random(0).with_device(device()))?, 1000)
}

fn compiled(model: impl Module + 'static, frames: usize) -> Result<Run> {
    let features = Key::new(0).normal([1, frames, config().bands], DType::F32).to_device(device());
    let forward = compile(move |x: Tensor| model.forward(&x, &mut Context::inference()));
    Ok(Box::new(move || forward.call(features.clone()).map(drop)))
}
