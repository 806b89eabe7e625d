//! A decoder's tensors in a GGUF file, where they have other names and, in places, another form.

use std::collections::BTreeMap;

use tallow_core::{DType, Result, Tree, Weight};
use tallow_io::{Gguf, ModelFiles};

use super::config::ROPE_TENSORS;
use super::family::Family;
use super::{DecoderConfig, StoredDecoder};
use crate::errors::damaged;

impl StoredDecoder {
    /// No matrix is moved: Llama's rows stay in the file's order, and the rotation pairs them accordingly.
    pub(super) fn from_gguf(file: &Gguf, files: &ModelFiles) -> Result<Self> {
        let name = files.to_string();
        let config = DecoderConfig::from_gguf(file).map_err(|error| error.context(&name))?;
        let names: BTreeMap<_, _> = tensor_names(&config).collect();
        let mut tensors = BTreeMap::new();
        for (stored, weight) in
            file.tensors.iter().filter(|(stored, _)| !ROPE_TENSORS.contains(&stored.as_str()))
        {
            let unknown =
                || damaged(&name, format!("the configuration has no place for the tensor {stored:?}"));
            tensors.insert(
                names.get(stored).ok_or_else(unknown)?.clone(),
                shifted(&config, stored, weight.clone(), -1),
            );
        }
        Ok(Self { name, config, tensors, device: files.device() })
    }

    /// The model without its tokenizer. The matrices keep their types.
    pub(super) fn into_gguf(mut self) -> Result<Gguf> {
        let mut file = self.config.to_gguf().map_err(|error| error.context(&self.name))?;
        self.set_interleaved(self.config.family == Family::Llama);
        for (stored, name) in tensor_names(&self.config) {
            if let Some(weight) = self.tensors.remove(&name) {
                let weight = shifted(&self.config, &stored, weight, 1);
                file.tensors.insert(stored, weight);
            }
        }
        Ok(file)
    }

    /// Orders each head's rows of queries and keys so that those that turn together are neighbours, or else
    /// half a head apart.
    pub(super) fn set_interleaved(&mut self, is_interleaved: bool) {
        if std::mem::replace(&mut self.config.is_interleaved, is_interleaved) == is_interleaved {
            return;
        }
        let half = self.config.depth as isize / 2;
        let heads = if is_interleaved { [-1, 2, half] } else { [-1, half, 2] };
        for (name, weight) in &mut self.tensors {
            if name.contains(".q_proj.") || name.contains(".k_proj.") {
                *weight = weight.map_tensors(|rows| rows.unflatten(0, heads).transpose(1, 2).flatten(..3));
            }
        }
    }
}

/// Files hold Gemma's norms with the 1 already added.
fn shifted(config: &DecoderConfig, stored_name: &str, weight: Weight, shift: i32) -> Weight {
    let is_shifted = config.family.is_gemma() && stored_name.ends_with("norm.weight");
    if is_shifted { (weight.to_tensor().cast(DType::F32) + shift).into() } else { weight }
}

/// The file's name and the decoder's, for each tensor that a model of this family and depth could have.
fn tensor_names(config: &DecoderConfig) -> impl Iterator<Item = (String, String)> {
    let names = config.family.names();
    let within = |parent: &str, name: &str| format!("{parent}.{name}");
    let mut block = vec![
        ("attn_norm", names.attention_norm.into()),
        ("attn_q", within(names.attention, "q_proj")),
        ("attn_k", within(names.attention, "k_proj")),
        ("attn_v", within(names.attention, "v_proj")),
        ("attn_q_norm", within(names.attention, "q_norm")),
        ("attn_k_norm", within(names.attention, "k_norm")),
        ("attn_output", within(names.attention, names.attention_output)),
        ("ffn_norm", names.mlp_norm.into()),
        ("ffn_gate", within("mlp", "gate_proj")),
        ("ffn_up", within("mlp", names.up)),
        ("ffn_down", within("mlp", names.down)),
    ];
    block.extend(names.joined_projection.map(|name| ("attn_qkv", within(names.attention, name))));
    if config.family.is_gemma() {
        block.push(("post_attention_norm", "post_attention_layernorm".into()));
        block.push(("post_ffw_norm", "post_feedforward_layernorm".into()));
    }
    let mut layers = vec![
        ("token_embd".to_owned(), within(names.body, names.tokens)),
        ("output_norm".into(), within(names.body, names.final_norm)),
        ("output".into(), "lm_head".into()),
    ];
    layers.extend(config.rotary.is_none().then(|| ("position_embd".into(), within(names.body, "wpe"))));
    for layer in 0..config.layers {
        let prefix = format!("{}.{}.{layer}", names.body, names.blocks);
        layers.extend(
            block.iter().map(|(stored, name)| (format!("blk.{layer}.{stored}"), within(&prefix, name))),
        );
    }
    let tensors = move |(stored, name): (String, String)| {
        ["weight", "bias"].map(|end| (within(&stored, end), within(&name, end)))
    };
    layers.into_iter().flat_map(tensors).filter(|(stored, _)| stored != "output.bias")
}
