//! Quantization and perplexity, against llama.cpp's tools. `scripts/fixtures/quantization.py` ran them.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{LazyLock, mpsc};

use serde::Deserialize;
use tallow_core::{DType, Tensor};
use tallow_io::Gguf;
use tallow_models::{LanguageModel, PerplexityOptions, quantize};

use super::SMOLLM2;
use crate::fixture;

static EXPECTED: LazyLock<Expected> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(fixture("quantization.json")).unwrap()).unwrap());

#[derive(Deserialize)]
struct Expected {
    perplexities: BTreeMap<String, f64>,
    mixes: Vec<Mix>,
}

#[derive(Deserialize)]
struct Mix {
    architecture: String,
    sizes: BTreeMap<String, u32>,
    /// Shapes, by names in which `#` stands for each layer's number.
    tensors: BTreeMap<String, Vec<usize>>,
    /// For each quantization, the types of the matrices in the order of their names.
    types: BTreeMap<String, String>,
}

impl Mix {
    fn model(&self) -> Gguf {
        let key = |key: &str| format!("{}.{key}", self.architecture);
        let mut file =
            Gguf::new(self.sizes.iter().map(|(name, &size)| (key(name), size.into())).collect(), [].into());
        file.metadata.insert("general.architecture".into(), self.architecture.as_str().into());
        file.metadata.insert(key("attention.layer_norm_rms_epsilon"), 1e-5f32.into());
        for (layer, (name, shape)) in (0..self.sizes["block_count"])
            .flat_map(|layer| self.tensors.iter().map(move |tensor| (layer, tensor)))
        {
            file.tensors
                .insert(name.replace('#', &layer.to_string()), Tensor::ones(&shape[..], DType::F16).into());
        }
        file
    }
}

#[test]
fn each_matrix_gets_the_type_that_llama_cpp_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    for (mix, (name, expected)) in
        EXPECTED.mixes.iter().flat_map(|mix| mix.types.iter().map(move |types| (mix, types)))
    {
        mix.model().save(&path).unwrap();
        let (sender, progress) = mpsc::channel();
        quantize(&path, &path, name.parse().unwrap(), move |done, total| sender.send((done, total)).unwrap())
            .unwrap();
        let tensors = Gguf::open(&path).unwrap().tensors;
        let types: Vec<_> =
            tensors.values().filter_map(|weight| Some(weight.as_quantized()?.qtype().name())).collect();
        assert_eq!(&types.join(" "), expected, "{} as {name}", mix.architecture);
        let progress: Vec<_> = progress.try_iter().collect();
        assert_eq!(progress.len(), tensors.len());
        assert!(progress.is_sorted() && progress.last().is_some_and(|(done, total)| done == total));
    }
}

/// The file has no `output.weight`, and is all that the model is loaded from.
fn assert_perplexity_is_llama_cpps(name: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("smollm2.gguf");
    quantize(SMOLLM2, &path, name.parse().unwrap(), |_, _| ()).unwrap();
    assert!(!Gguf::open(&path).unwrap().tensors.contains_key("output.weight"));
    let (text, options) = (include_str!("../../../../../LICENSE-APACHE"), PerplexityOptions::new());
    let result = LanguageModel::load(&path).unwrap().perplexity(text, &options, |_| ()).unwrap();
    assert_eq!((result.tokens, result.chunks, result.total_chunks), (1020, 4, 4));
    let expected = EXPECTED.perplexities[name];
    assert!((result.value / expected - 1.0).abs() < 0.01, "{name}: {result:?} isn't {expected}");
}

#[test]
fn a_quantized_smollm2_has_llama_cpps_perplexity() {
    assert_perplexity_is_llama_cpps("q8_0");
}

mod reference {
    use super::*;

    #[test]
    #[ignore = "quantizes a model four times"]
    fn the_other_types_have_llama_cpps_perplexity() {
        for name in ["q4_0", "q4_k_m", "q5_k_m", "q6_k"] {
            assert_perplexity_is_llama_cpps(name);
        }
    }
}
