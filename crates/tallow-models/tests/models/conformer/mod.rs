//! Conformers. `scripts/fixtures/conformer.py` makes the expected values, and has the same formula for weights.

mod encoders;
mod subsampling;
#[cfg(feature = "audio")]
mod transcribing;

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use tallow_core::{Tensor, Tree};
use tallow_io::save_safetensors;
use tempfile::TempDir;

use crate::{assert_close, decoder, fixture};

const BANDS: usize = 16;

static SEEDED: LazyLock<BTreeMap<String, Seeded>> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(fixture("conformers.json")).unwrap()).unwrap());

/// A tiny model, and every `step`th frame that it gives for clips of these `lengths`.
#[derive(Clone, Deserialize)]
struct Seeded {
    config: Value,
    tensors: BTreeMap<String, Vec<usize>>,
    lengths: Vec<usize>,
    step: isize,
    outputs: Vec<Vec<f32>>,
    #[serde(default)]
    gradient_norms: BTreeMap<String, f32>,
}

impl Seeded {
    fn weights(&self) -> BTreeMap<String, Tensor> {
        self.tensors.iter().map(|(name, shape)| (name.clone(), values_for(name, shape))).collect()
    }

    fn save(&self) -> TempDir {
        save(&self.config, &self.weights())
    }

    /// Checks the clips one by one, and then as a batch.
    #[track_caller]
    fn assert_matches(
        &self,
        alone: impl Fn(&Tensor) -> Tensor,
        masked: impl Fn(&Tensor, &Tensor) -> (Tensor, Tensor),
    ) {
        let outputs = assert_batched_equals_alone(&self.lengths, alone, masked);
        for (output, expected) in outputs.iter().zip(&self.outputs) {
            assert_close(&values(&output.slice(tallow_core::s![..;self.step])), expected, 1e-4);
        }
    }

    #[track_caller]
    fn assert_has_names(&self, model: &impl Tree) {
        let names = model.named_tensors().into_iter().map(|(name, _)| name);
        let mut names = Vec::from_iter(names.filter(|name| !name.ends_with("num_batches_tracked")));
        names.sort();
        assert_eq!(names, Vec::from_iter(self.tensors.keys().cloned()));
    }
}

fn save(config: &Value, weights: &BTreeMap<String, Tensor>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    save_safetensors(folder.path().join("model.safetensors"), weights).unwrap();
    folder
}

fn values_for(name: &str, shape: &[usize]) -> Tensor {
    let values = decoder::values_for(name, shape, 1.0);
    if name.ends_with("running_var") || name.ends_with("global_invstd") {
        return values + 1;
    }
    let is_scaled = shape.len() == 4 || name.contains("bias_") || ["features", "out.weight"].contains(&name);
    if is_scaled { values * 4 } else { values }
}

fn features(batch: usize, time: usize) -> Tensor {
    values_for("features", &[batch, time, BANDS])
}

/// Gives each clip's output. The padding is NaN, which would show wherever it leaked.
#[track_caller]
fn assert_batched_equals_alone(
    lengths: &[usize],
    alone: impl Fn(&Tensor) -> Tensor,
    masked: impl Fn(&Tensor, &Tensor) -> (Tensor, Tensor),
) -> Vec<Tensor> {
    let time = *lengths.iter().max().unwrap();
    let mask =
        Tensor::stack(&Vec::from_iter(lengths.iter().map(|&length| Tensor::arange(time).lt(length))), 0);
    let padded = mask.unsqueeze(2).select(features(lengths.len(), time), f64::NAN);
    let (outputs, kept) = masked(&padded, &mask);
    let check = |(row, &length): (usize, &usize)| {
        let output = alone(&padded.narrow(0, row, 1).narrow(1, 0, length)).squeeze(0);
        let is_own = Tensor::arange(outputs.dim(1)).lt(output.dim(0));
        assert_eq!(kept.get(0, row).to_vec::<bool>().unwrap(), is_own.to_vec::<bool>().unwrap());
        assert_close(&values(&outputs.get(0, row).narrow(0, 0, output.dim(0))), &values(&output), 5e-5);
        output
    };
    lengths.iter().enumerate().map(check).collect()
}

#[track_caller]
fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}
