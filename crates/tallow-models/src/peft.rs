//! Low-rank adapters in the layout of Hugging Face's PEFT.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tallow_core::Result;
use tallow_io::{ModelSource, read_safetensors};
use tallow_nn::Lora;

use crate::errors::{damaged, invalid, unsupported};
use crate::json;
use crate::save::{write_folder, write_json, write_weights};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// Where PEFT's wrappers put the model.
const PREFIX: &str = "base_model.model.";

/// Settings that make an adapter compute something else, or adapt another base than the one it names.
const VARIANTS: [&str; 11] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "rank_pattern",
    "alpha_pattern",
    "bias",
    "lora_bias",
    "layer_replication",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
];

#[derive(Deserialize)]
struct Config {
    r: usize,
    lora_alpha: f64,
    use_rslora: Option<bool>,
    modules_to_save: Option<Vec<String>>,
}

/// Loads a LoRA adapter from a folder or from the hub.
pub fn load_lora(source: impl Into<ModelSource>) -> Result<Lora> {
    let files = source.into().open()?;
    let file = files.get(CONFIG)?;
    refuse_variants(&json::parse(&file)?).map_err(|cause| unsupported(file.name(), cause))?;
    let config: Config = json::parse(&file)?;
    // Rank-stabilised adapters divide by the root of the rank.
    let boost = if config.use_rslora == Some(true) { (config.r as f64).sqrt() } else { 1.0 };
    let tensors = read_safetensors(&files.get(WEIGHTS)?)?;
    if tensors.is_empty() {
        return Err(damaged(&files, "the adapter has no tensors"));
    }
    let unwrapped =
        |(name, tensor): (String, _)| (name.strip_prefix(PREFIX).unwrap_or(&name).to_string(), tensor);
    Ok(Lora::new(config.r, [""; 0])
        .with_alpha(config.lora_alpha * boost)
        .with_whole_parts(config.modules_to_save.unwrap_or_default())
        .with_tensors(tensors.into_iter().map(unwrapped)))
}

fn refuse_variants(config: &Value) -> Result<(), String> {
    let is_unset = |name: &str| match &config[name] {
        Value::Null | Value::Bool(false) => true,
        Value::Object(entries) => entries.is_empty(),
        other => other == "none",
    };
    // The other initialisers take their first values out of the base model's weights.
    let keeps_base = config["init_lora_weights"]
        .as_str()
        .is_none_or(|init| ["gaussian", "eva", "orthogonal"].contains(&init));
    let mut refused = VARIANTS
        .into_iter()
        .filter(|name| !is_unset(name))
        .chain((!keeps_base).then_some("init_lora_weights"));
    match if config["peft_type"] == "LORA" { refused.next() } else { Some("peft_type") } {
        Some(name) => Err(format!("`{name}` is {}, and only plain LoRA is supported", config[name])),
        None => Ok(()),
    }
}

/// Saves a trained adapter as `folder`, which appears whole or not at all, and must be new or empty.
pub fn save_lora(folder: impl AsRef<Path>, lora: &Lora) -> Result<()> {
    let layers: Vec<_> =
        lora.tensors().keys().filter_map(|name| name.strip_suffix(".lora_A.weight")).collect();
    if layers.is_empty() {
        let cause = "the adapter has no values yet; take them from a model with `Lora::updated_from`";
        return Err(invalid(cause));
    }
    let config = json!({
        "peft_type": "LORA",
        "r": lora.rank(),
        "lora_alpha": lora.alpha(),
        "target_modules": layers,
        "modules_to_save": Some(lora.whole_parts()).filter(|parts| !parts.is_empty()),
    });
    let tensors: BTreeMap<_, _> =
        lora.tensors().iter().map(|(name, tensor)| (format!("{PREFIX}{name}"), tensor.clone())).collect();
    write_folder(folder.as_ref(), |draft| {
        write_json(&draft.join(CONFIG), &config)?;
        write_weights(&draft.join(WEIGHTS), &tensors)
    })
}
