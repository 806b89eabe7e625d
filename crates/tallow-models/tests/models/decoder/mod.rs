//! Decoders. `scripts/fixtures/decoders.py` makes the expected values, and has the same formula for weights.

mod architectures;
mod bad_models;
mod gguf;
mod published;
mod quantizing;
mod running;
#[cfg(feature = "mpi")]
mod sharded;

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use tallow_core::Tensor;
use tallow_io::save_safetensors;
use tallow_models::Decoder;
use tempfile::TempDir;

use crate::{assert_close, fixture};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The lengths of the prefixes of [`ids`] whose last logits are expected.
const LENGTHS: [usize; 3] = [1, 9, 20];

static SEEDED: LazyLock<BTreeMap<String, Seeded>> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(fixture("decoders.json")).unwrap()).unwrap());

/// A tiny model, or an adapter for one.
#[derive(Clone, Deserialize)]
struct Seeded {
    config: Value,
    layers: usize,
    /// Shapes, by names in which `#` stands for each layer's number.
    tensors: BTreeMap<String, Vec<usize>>,
    logits: [Vec<f32>; 3],
    adapter: Option<Box<Seeded>>,
}

impl Seeded {
    fn weights(&self) -> BTreeMap<String, Tensor> {
        let layers = (0..self.layers).map(|layer| layer.to_string());
        let all = layers.flat_map(|layer| {
            self.tensors.iter().map(move |(name, shape)| (name.replace('#', &layer), shape))
        });
        // Gemma adds 1 to a norm's weight.
        let is_gemma = self.config["model_type"].as_str().is_some_and(|name| name.starts_with("gemma"));
        let norm_centre = if is_gemma { 0.0 } else { 1.0 };
        all.map(|(name, shape)| (name.clone(), values_for(&name, shape, norm_centre))).collect()
    }

    /// A folder with this configuration and these `weights`.
    fn save_with(&self, weights: &BTreeMap<String, Tensor>) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let prefix = if self.config["peft_type"].is_null() { "" } else { "adapter_" };
        fs::write(folder.path().join(format!("{prefix}config.json")), self.config.to_string()).unwrap();
        save_safetensors(folder.path().join(format!("{prefix}model.safetensors")), weights).unwrap();
        folder
    }

    fn save(&self) -> TempDir {
        self.save_with(&self.weights())
    }

    fn load(&self) -> Decoder {
        Decoder::load(self.save().path()).unwrap()
    }

    #[track_caller]
    fn assert_matches(&self, decoder: &Decoder) {
        println!("{}", self.config);
        for (length, expected) in LENGTHS.into_iter().zip(&self.logits) {
            assert_close(&values(&logits(decoder, &ids()[..length]).get(0, -1)), expected, 5e-5);
        }
    }
}

pub fn values_for(name: &str, shape: &[usize], norm_centre: f32) -> Tensor {
    let adler32 =
        |(sum, sums), byte| ((sum + u64::from(byte)) % 65521, (sums + sum + u64::from(byte)) % 65521);
    let (sum, sums) = name.bytes().fold((1, 0), adler32);
    let mix = |mixed: u64| (mixed ^ (mixed >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let centre = if shape.len() == 1 && name.ends_with("weight") { norm_centre } else { 0.0 };
    let value =
        |index| centre + ((mix(mix(index as u64 + ((sums << 16 | sum) << 20))) >> 56) as f32 - 128.0) / 512.0;
    Tensor::from_vec((0..shape.iter().product::<usize>()).map(value).collect(), shape)
}

fn ids() -> Vec<u32> {
    (0..20).map(|place| (7 * place * place + 3 * place + 1) % 40).collect()
}

/// `[tokens, vocab]`, without a cache.
fn logits(decoder: &Decoder, ids: &[u32]) -> Tensor {
    decoder.forward(&Tensor::from_slice(ids, [1, ids.len()])).squeeze(0)
}

#[track_caller]
fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}
