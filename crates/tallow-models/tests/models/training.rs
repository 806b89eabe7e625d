//! Fine-tuning, saving and adapters. `scripts/fixtures/fine_tuning.py` makes the expected values.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use tallow_core::{Result, Tensor, Tree, value_and_grad};
use tallow_io::{FileBytes, ModelSource, load_safetensors};
use tallow_models::{Embedder, Encoder, Prompt, SentenceEncoder, Tokens, load_lora, save_lora};
use tallow_nn::loss::cross_entropy;
use tallow_nn::optim::AdamW;
use tallow_nn::{Lora, Weights};

use crate::{assert_close, fixture, seeded};

const FIRST: [&str; 3] = ["a cat", "the red fox", "blue"];
const SECOND: [&str; 3] = ["the cat naps", "a quick dog", "red and blue"];

fn expected(name: &str) -> Vec<f32> {
    load_safetensors(fixture("fine_tuning.safetensors")).unwrap()[name].to_vec().unwrap()
}

fn vectors(embedder: &Embedder) -> Vec<f32> {
    embedder.embed(&FIRST).unwrap().into_iter().flat_map(|embedding| embedding.vector).collect()
}

#[test]
fn training_follows_sentence_transformers_and_the_result_loads() {
    let embedder = Embedder::load(seeded("sentence")).unwrap();
    let [first, second] = [FIRST, SECOND].map(|texts| embedder.batch(&texts, &Prompt::Default).unwrap());
    let loss = |model: &SentenceEncoder| {
        let scores = model.forward(&first).matmul(&model.forward(&second).t());
        cross_entropy(&(scores * 20), &Tensor::arange(3))
    };
    let mut model = embedder.model().clone();
    let (mut adam, mut losses) = (AdamW::new(1e-3, &model), Vec::new());
    for _ in 0..4 {
        let (loss, gradients) = value_and_grad(loss, &model);
        (model, adam) = adam.update(model, &gradients);
        losses.push(loss.item::<f32>().unwrap());
    }
    assert_close(&losses, &expected("losses"), 1e-4);

    let (tuned, folder) = (embedder.with_model(model), tempfile::tempdir().unwrap());
    assert_close(&vectors(&tuned), &expected("embeddings"), 1e-4);
    tuned.save(&folder).unwrap();
    assert_eq!(vectors(&Embedder::load(folder.path()).unwrap()), vectors(&tuned));
    assert!(tuned.save(&folder).unwrap_err().message().contains("isn't empty"));
}

#[test]
fn every_family_saves_under_the_names_that_it_loaded() {
    for family in ["bert", "distilbert", "mpnet", "roberta", "xlm-roberta"] {
        let (embedder, parent) = (Embedder::load(seeded(family)).unwrap(), tempfile::tempdir().unwrap());
        let halved = embedder.model().map_tensors(|tensor| tensor * 0.5);
        let (changed, folder) = (embedder.with_model(halved), parent.path().join("new/model"));
        changed.save(&folder).unwrap();
        assert_eq!(vectors(&Embedder::load(&folder).unwrap()), vectors(&changed), "{family}");
        let [old, new] = [seeded(family), folder]
            .map(|folder| load_safetensors(folder.join("model.safetensors")).unwrap());
        assert!(old.keys().eq(new.keys()), "{family}");
    }
}

#[test]
fn a_failed_save_leaves_nothing() {
    let (embedder, parent) = (Embedder::load(seeded("sentence")).unwrap(), tempfile::tempdir().unwrap());
    let (mut model, config) = (embedder.model().clone(), embedder.model().encoder.config());
    model.encoder =
        Lora::new(2, ["q_lin"]).apply(&Weights::from_tree(&model), |w| Encoder::new(config, w)).unwrap();
    let error = embedder.with_model(model).save(parent.path().join("model")).unwrap_err();
    assert!(error.message().contains("merge the adapter first"), "{error}");
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
}

#[test]
fn an_adapter_from_peft_gives_its_answers_and_saves_as_it_came() {
    let (base, lora) = (Encoder::load(seeded("sentence")).unwrap(), load_lora(fixture("adapter")).unwrap());
    let (weights, build) = (Weights::from_tree(&base), |w: &Weights| Encoder::new(base.config(), w));
    let adapted = lora.apply(&weights, build).unwrap();
    for encoder in [&adapted, &lora.merge(&weights, build).unwrap()] {
        let states = encoder.hidden_states(&[Tokens::from(vec![2, 9, 30, 17, 3])]).unwrap();
        assert_close(&states[0].to_vec().unwrap(), &expected("adapted"), 1e-4);
    }

    let folder = tempfile::tempdir().unwrap();
    save_lora(&folder, &lora.updated_from(&adapted)).unwrap();
    let [theirs, ours] = [&fixture("adapter"), folder.path()].map(|folder| {
        let tensors = load_safetensors(folder.join("adapter_model.safetensors")).unwrap();
        tensors.into_iter().map(|(name, tensor)| (name, tensor.to_bytes())).collect::<BTreeMap<_, _>>()
    });
    assert_eq!(ours, theirs);
    let again = load_lora(folder.path()).unwrap();
    assert_eq!(
        (again.rank(), again.alpha(), again.whole_parts()),
        (lora.rank(), lora.alpha(), lora.whole_parts())
    );
}

#[test]
fn variants_of_lora_are_refused() {
    let load = |name: &str, value: Value| -> Result<Lora> {
        let mut config: Value =
            serde_json::from_slice(&fs::read(fixture("adapter/adapter_config.json")).unwrap()).unwrap();
        config[name] = value;
        load_lora(ModelSource::memory([FileBytes::new("adapter_config.json", config.to_string())]))
    };
    for (name, value) in
        [("use_dora", true.into()), ("peft_type", "IA3".into()), ("init_lora_weights", "pissa".into())]
    {
        assert!(load(name, value).unwrap_err().message().contains(name));
    }
}
