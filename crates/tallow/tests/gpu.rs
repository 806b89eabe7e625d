//! Whole models on each GPU driver, against the reference back end.

#![cfg(any(feature = "wgpu", feature = "cuda"))]

#[cfg(feature = "mpi")]
#[allow(dead_code, reason = "the tests of tallow-core use the rest")]
#[path = "../../tallow-core/tests/core/support/ranks.rs"]
mod ranks;
#[path = "../../tallow-gpu/tests/support/skipping.rs"]
mod skipping;

use std::path::Path;

use skipping::or_skip;
use tallow::io::{Image, ModelSource};
use tallow::models::{DecoderOptions, GenerationOptions};
use tallow::nn::{AttentionMask, MaxPool2d, TransformerEncoder, TransformerOptions};
use tallow::prelude::*;
use tallow::{Embedder, ImageClassifier, LanguageModel, QType};
use tallow_core::internal::gpu_report;

/// Numbers that a model gives on a device.
type Run = fn(Device) -> Result<Vec<f32>>;

fn seeded(name: &str, device: Device) -> ModelSource {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tallow-models/tests/fixtures/seeded");
    ModelSource::from(fixtures.join(name)).with_device(device)
}

/// The first call runs plain ops, and the second a plan.
fn minilm(device: Device) -> Result<Vec<f32>> {
    let embedder = Embedder::load(ModelSource::from(Embedder::DEFAULT_MODEL).with_device(device))?;
    let embeddings = [embedder.embed(&["cat"])?, embedder.embed(&["dog", ""])?].concat();
    Ok(embeddings.into_iter().flat_map(|embedding| embedding.vector).collect())
}

/// Greedy tokens and the logits after them, from a float model and from a quantized one with a half-precision cache.
fn generation(device: Device) -> Result<Vec<f32>> {
    let mut numbers = Vec::new();
    for (options, cache) in
        [(DecoderOptions::new(), DType::F32), (DecoderOptions::new().quantized(QType::Q8_0), DType::F16)]
    {
        let model = LanguageModel::load_with(seeded("chat", device), &options)?.with_cache_dtype(cache)?;
        let tokens =
            model.generate("the cat sat on the mat", &GenerationOptions::new().max_tokens(8))?.tokens;
        numbers.extend(tokens.iter().map(|&token| token as f32));
        numbers.extend(model.decoder().forward(&Tensor::new(tokens).unsqueeze(0)).to_vec::<f32>()?);
    }
    Ok(numbers)
}

fn vision(device: Device) -> Result<Vec<f32>> {
    let image = Image::from_rgb(40, 30, (0..40 * 30 * 3).map(|index| (index * 7) as u8).collect())?;
    let labels = ImageClassifier::load(seeded("resnet", device))?.classify(&[image], 3)?;
    Ok(labels[0].iter().map(|label| label.score).collect())
}

#[derive(Tree, Clone)]
struct Network {
    tokens: Embedding,
    blocks: TransformerEncoder,
    conv: Conv2d,
    head: Linear,
}

/// The loss before and after some epochs with dropout, and a trained matrix. The data stays on the CPU.
fn training(device: Device) -> Result<Vec<f32>> {
    let w = Weights::random(0).with_device(device);
    let model = Network {
        tokens: Embedding::new(10, 8, &w.at("tokens"))?,
        blocks: TransformerEncoder::with_norm(
            1,
            &TransformerOptions::new(8, 2, 16).dropout(0.1),
            &w.at("blocks"),
        )?,
        conv: Conv2d::new(1, 2, [3, 3], &w.at("conv"))?,
        head: Linear::new(12, 2, &w.at("head"))?,
    };
    let ids = Key::new(0).randint(0, 10, [16, 6]);
    let data = DataLoader::new(TensorDataset::new((ids.clone(), ids.get(1, 0) % 2))?, 8)?;
    let loss = |model: &Network, (ids, labels): &(Tensor, Tensor), context: &mut Context| {
        let hidden = model.blocks.encode(&model.tokens.forward(ids), &AttentionMask::causal(), context);
        let features = MaxPool2d::new([2, 2]).forward(&model.conv.forward(&hidden.unsqueeze(1)));
        cross_entropy(&model.head.forward(&features.flatten(1..)), labels)
    };
    let state = TrainState::new(model.clone(), AdamW::new(2e-2, &model), Key::new(1));
    let before = state.evaluate(&data, loss)?.get("loss");
    let state = Trainer::new(&data).epochs(5).quiet().fit(state, loss)?;
    let losses = [before, state.evaluate(&data, loss)?.get("loss")].map(|loss| loss.unwrap() as f32);
    assert!(state.model.tensors().iter().all(|tensor| tensor.device() == device));
    assert!(device != Device::Reference || losses[1] < 0.8 * losses[0], "{losses:?}");
    Ok([&losses[..], &state.model.head.tensors()[0].to_vec()?].concat())
}

fn agrees_with_the_reference(driver: &str, device: Device, run: Run, tolerance: f32) {
    let Some(()) = or_skip(driver, device.check()) else { return };
    let (actual, expected) = (run(device).unwrap(), run(Device::Reference).unwrap());
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "value {index} is {actual}, not {expected}");
    }
    let report = gpu_report(device).unwrap();
    assert!(report.counters.launches > 0 && report.left_to_cpu.is_empty(), "{report:?}");
}

macro_rules! models_on {
    ($driver:ident, $device:expr) => {
        mod $driver {
            use super::*;

            #[test]
            fn minilm_embeds() {
                agrees_with_the_reference(stringify!($driver), $device, minilm, 1e-5);
            }

            #[test]
            fn a_language_model_generates() {
                agrees_with_the_reference(stringify!($driver), $device, generation, 1e-4);
            }

            #[test]
            fn a_resnet_classifies() {
                agrees_with_the_reference(stringify!($driver), $device, vision, 1e-5);
            }

            #[test]
            fn a_network_trains() {
                agrees_with_the_reference(stringify!($driver), $device, training, 1e-4);
            }

            #[test]
            #[cfg(feature = "mpi")]
            fn a_network_trains_on_two_ranks() {
                let Some(()) = or_skip(stringify!($driver), $device.check()) else { return };
                ranks::on_ranks(&[2], |world| {
                    agrees_with_the_reference(stringify!($driver), $device, training, 1e-4);
                    assert!(world.bytes_sent() > 0);
                });
            }
        }
    };
}

#[cfg(feature = "wgpu")]
models_on!(wgpu, Device::gpu(0));
#[cfg(feature = "cuda")]
models_on!(cuda, Device::cuda(0));

#[cfg(feature = "cuda")]
#[test]
fn every_kernel_of_the_models_compiles_for_sm_80_and_sm_90() {
    let Some(rehearsal) = or_skip("nvrtc", tallow_gpu::Rehearsal::new()) else { return };
    let device = tallow_core::internal::adopt_gpu(rehearsal.gpu);
    for run in [minilm, generation, vision, training] {
        run(device).unwrap();
    }
    for architecture in [80, 90] {
        assert!(rehearsal.compile(architecture).unwrap() > 50);
    }
}
